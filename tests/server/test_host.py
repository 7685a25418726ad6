"""The install without torch, imitated by hiding every package that it would not bring."""

import os
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import httpx
import numpy as np
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from PIL import Image

from benchmarks.load import vitfit_server
from tests.colours import RGB, colour_bundle, colour_files, colour_photo, save_bundle
from vitfit.bundle import GRAPH

ROOT = Path(__file__).parents[2]
HOST = [
    line for line in (ROOT / "requirements-host.txt").read_text().splitlines() if line[0] != "#"
]


def brought_by(requirements):
    names = set()
    for requirement in map(Requirement, requirements):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            names |= {canonicalize_name(requirement.name)}
            names |= brought_by(metadata.requires(requirement.name) or ())
    return names


@pytest.fixture(scope="module")
def hiding_folder(tmp_path_factory):
    present = brought_by(HOST) | {"vitfit"}
    hidden = [
        module
        for module, owners in metadata.packages_distributions().items()
        if not present & set(map(canonicalize_name, owners))
    ]
    assert {"torch", "timm", "onnx", "sklearn"} <= set(hidden)
    folder = tmp_path_factory.mktemp("hiding")
    (folder / "sitecustomize.py").write_text(f"import sys; sys.modules |= dict.fromkeys({hidden})")
    return folder


@pytest.fixture
def host(hiding_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(hiding_folder), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)

    def run(command, status=0):
        arguments = [sys.executable, "-m", "vitfit", *command.split()]
        finished = subprocess.run(arguments, capture_output=True, text=True)
        assert finished.returncode == status, finished.stdout + finished.stderr
        return finished.stdout + finished.stderr

    return run


def write_class_folders(folder, each):
    noise = np.random.default_rng(0)
    for label, colour in RGB.items():
        (folder / label).mkdir(parents=True)
        for number in range(each):
            pixels = noise.integers(-30, 30, (12, 16, 1)) + colour
            Image.fromarray(pixels.astype(np.uint8)).save(folder / label / f"{number}.png")


def test_the_hosts_requirements_are_the_projects_own():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(HOST) <= set(project["dependencies"])


def test_a_host_gates_releases_and_serves(host, tmp_path):
    colour_bundle(tmp_path / "wrong", gain=-4.0)
    colour_bundle(tmp_path / "right", (64, 40))
    write_class_folders(tmp_path / "data", each=15)
    assert "green" in host("predict right data/green/0.png --heatmaps heat").split()
    assert "100.0" in host("eval right --data data")
    assert "p50" in host("bench right --images data --runs 20")
    host("release promote wrong --force in-use")
    host("gate right --against live --data data --max-memory 1GB --report report")
    assert "Version 2 is live (passed the gate)" in host("release promote right")
    with vitfit_server("--registry", "registry") as server:
        url = f"{server.url}/predict?heatmap=true"
        answer = httpx.post(url, content=colour_photo("blue"), trust_env=False).json()
    assert (answer["version"], answer["predictions"][0]["label"]) == (2, "blue")


def test_a_host_explains_what_needs_torch(host, tmp_path):
    manifest, files = colour_files()
    save_bundle(tmp_path / "full", manifest, files)
    del files[GRAPH]
    save_bundle(tmp_path / "weights", manifest, files)
    for arguments, cause in (
        ("weights", f"weights has no {GRAPH}, so it needs torch"),
        ("full --device cuda", "--device cuda needs torch"),
        ("mistyped", "mistyped is not a bundle's folder"),
    ):
        assert cause in host(f"predict {arguments} photo.png", status=2)
