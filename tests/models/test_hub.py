"""The Hub is asked only for what is not cached, and is told nothing else."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub
import pytest
import torch
from huggingface_hub import constants

import vitfit
from tests.checkpoints import save_timm, save_transformers
from tests.marks import draw_marks
from vitfit import InputError
from vitfit.adaptation.resize import resize


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A stand-in for the Hub on this machine, which serves `tmp_path/own/NAME`."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.agents.append(self.headers["User-Agent"])
            _, owner, name, _, _, file = self.path.split("/")
            self.file = tmp_path / owner / name / file
            fault = "EntryNotFound" if self.file.parent.exists() else "RepoNotFound"
            self.send_response(200 if self.file.exists() else 403 if name == "gated" else 404)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", file.encode().hex())
            if self.file.exists():
                self.send_header("Content-Length", self.file.stat().st_size)
            else:
                self.send_header("X-Error-Code", "GatedRepo" if name == "gated" else fault)
            self.end_headers()

        def do_GET(self):
            if self.path.startswith("/api/models/"):
                self.describe(*self.path.split("?")[0].split("/")[3:6])
                return
            self.do_HEAD()
            self.wfile.write(self.file.read_bytes())

        def describe(self, owner, name, what="revision"):
            files = [
                {"type": "file", "path": file.name, "size": file.stat().st_size, "oid": "0"}
                for file in (tmp_path / owner / name).iterdir()
            ]
            answer = files if what == "tree" else {"id": f"{owner}/{name}", "sha": "a" * 40}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.agents = []
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_shards_come_from_the_hub_once_and_match_the_local_folder(hub, tmp_path):
    folder = tmp_path / "own" / "vit"
    save_transformers("vit", tmp_path / "whole").save_pretrained(folder, max_shard_size="40KB")
    assert len(list(folder.glob("*.safetensors"))) > 1
    remote, local = (resize(vitfit.load(name), 16) for name in ("own/vit", folder))
    assert all(map(torch.equal, remote.tensors().values(), local.tensors().values()))
    assert remote.history[0].revision == "a" * 40
    assert hub.agents and not any("torch" in agent for agent in hub.agents)
    hub.agents.clear()
    vitfit.load("own/vit")
    assert not hub.agents


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("own/absent", "check the spelling"),
        ("own/gated", "accept its terms"),
        ("./absent", "no file or folder"),
        ("runs/model.pth", "no file or folder"),
        ("vit_tiny_patch16_224", "timm/vit_tiny_patch16_224"),
    ],
)
def test_no_such_model(hub, cli, name, words):
    result = cli("inspect", name)
    assert (result.status, result.err.count("\n")) == (2, 1)
    assert words in result.err


def test_no_network_is_said_without_retrying(hub, tmp_path):
    save_timm("vit", tmp_path / "own" / "vit")
    attempts = []
    hub.verify_request = lambda *request: attempts.append(request)  # Hangs up on everyone.
    with pytest.raises(InputError, match=r"config.json is not cached.*cannot be reached"):
        vitfit.load("own/vit")
    assert len(attempts) == 1


def test_a_whole_download_needs_no_request_for_a_file_that_the_model_lacks(hub, tmp_path):
    save_transformers("vit", tmp_path / "own" / "vit")
    (tmp_path / "own" / "vit" / "preprocessor_config.json").unlink(missing_ok=True)
    huggingface_hub.snapshot_download("own/vit", endpoint=constants.ENDPOINT)
    hub.agents.clear()
    assert vitfit.load("own/vit").history[0].revision == "a" * 40
    assert not hub.agents


WITHOUT_A_NETWORK = """
import json, os, sys

attempts, switches = [], []

def refuse(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        attempts.append(str(arguments))
        raise OSError("there is no network")
    if event == "import" and arguments[0] == "onnxruntime":
        switches.append(os.environ.get("ORT_DISABLE_TELEMETRY"))

sys.addaudithook(refuse)
from vitfit.cli.app import run
from vitfit.compression import search

search.SHARES, statuses = (1.0,), {}
for command in sys.argv[1:]:
    try:
        run(command.split())
    except SystemExit as stop:
        statuses[command] = stop.code
print(json.dumps([attempts, switches, statuses]))
"""
COMMANDS = (
    "cost own/vit --size 64",
    "tokens --size 640x256 --for gpt-4o",
    "inspect own/vit",
    "transfer own/vit -o larger --size 48x64",
    "export own/vit -o exported --to timm",
    "pretrain own/vit images -o adapted --method mae --steps 1",
    "train own/vit train.csv -o trained --group sheet --steps 1",
    "optimize trained -o optimised --images images",
    "fit own/vit train.csv -o fitted --group sheet --size 32x48 --steps 1",
    "eval fitted --data train.csv --group sheet",
    "gate fitted --against fitted --data train.csv --group sheet",
    "bench fitted --images images --runs 5",
    "audit own/vit --reference images --images images",
    "release promote fitted --force trial",
    "predict own/vit images",
    "embed own/vit images -o vectors.npz",
    "segment own/vit images -o regions",
)


def test_with_its_model_cached_no_command_touches_the_network(hub, tmp_path):
    save_timm("vit", tmp_path / "own" / "vit")
    vitfit.load("own/vit")
    (work := tmp_path / "work").mkdir()
    draw_marks(work, objects=10)
    switches = ("HF_", "TRANSFORMERS_", "ORT_", "DISABLE_TELEMETRY", "DO_NOT_TRACK")
    environment = {name: v for name, v in os.environ.items() if not name.startswith(switches)}
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_A_NETWORK, *COMMANDS],
        cwd=work,
        env=environment | {"HF_HUB_CACHE": constants.HF_HUB_CACHE},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    attempts, switches, statuses = json.loads(done.stdout.splitlines()[-1])
    assert (attempts, set(switches)) == ([], {"1"})
    assert [command for command in COMMANDS if statuses[command] == 2] == [], done.stderr
