"""A whole-frame bundle and one of windows, as format 2 wrote them. Never regenerate them."""

import shutil
from pathlib import Path

import pytest

import vitfit
from vitfit.bundle import open_bundle
from vitfit.data.split_record import DataHistory
from vitfit.release.verdicts import remembered_policy

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def registry(tmp_path):
    return shutil.copytree(FIXTURES / "registry-2", tmp_path / "registry")


@pytest.mark.parametrize(("version", "confidence"), [("1", 0.981), ("2", 0.935)])
def test_each_bundle_opens_whole_and_answers_as_it_did(cli, registry, version, confidence):
    bundle = registry / "versions" / version
    assert cli("inspect", bundle, "--verify").status == 0
    (answer,) = vitfit.Predictor(bundle).predict([FIXTURES / "drawn-2.png"])
    assert (answer.label, answer.confidence) == ("hole", pytest.approx(confidence, abs=0.02))
    left, top, right, bottom = answer.regions[0].box
    assert left < 256 < right and top < 136 < bottom


def test_a_bundle_remembers_its_data_and_policy(registry):
    bundle = open_bundle(registry / "versions" / "2")
    history = DataHistory.of(bundle)
    assert (len(history.seen.pictured), history.split.group) == (30, "sheet")
    assert remembered_policy(bundle).min_recall == {"hole": 50}
    assert (bundle.contract.windows.scale, bundle.contract.normal) == (1, "clean")


def test_the_registry_rolls_back_and_the_verdict_still_counts(registry):
    assert [each.grounds for each in vitfit.release.list(registry=registry)] == [
        "forced",
        "verdict",
    ]
    assert vitfit.release.rollback(registry=registry).version == 1
    again = vitfit.release.promote(registry / "versions" / "2", registry=registry)
    assert again.grounds == "verdict"
