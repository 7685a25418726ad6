"""A registry of two bundles, as format 1 wrote them. Never regenerate it: it must always open."""

import shutil
from pathlib import Path

import pytest

import vitfit
from vitfit.data.leaks.duplicates import TRAINED_ON, Fingerprints

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def registry(tmp_path):
    return shutil.copytree(FIXTURES / "registry-1", tmp_path / "registry")


def test_the_registry_lists_its_history_and_rolls_back(registry):
    first, second = vitfit.release.list(registry=registry)
    assert [event.action for event in second.events] == ["promote", "rollback"]
    assert (first.grounds, second.grounds, second.live) == ("first", "verdict", True)
    assert vitfit.release.rollback(registry=registry).open().contract.size == (16, 24)


def test_the_bundle_opens_whole_and_answers_as_it_did(cli, registry):
    bundle = registry / "versions" / "2"
    assert cli("inspect", bundle, "--verify").status == 0
    (answer,) = vitfit.Predictor(bundle).predict([FIXTURES / "drawn.png"])
    assert (answer.label, answer.confidence) == ("clean", pytest.approx(0.567, abs=0.02))
    model = vitfit.load(bundle)
    assert model.contract.normal == "clean" and "clean" not in {r.label for r in answer.regions}
    assert (model.head, model.contract.grid, [*model.contract.thresholds]) == (
        "patch",
        (8, 12),
        ["hole"],
    )
    assert [step.action for step in model.history][-2:] == ["train", "optimize"]


def test_copies_of_its_training_images_are_not_said_to_be_ruled_out(registry, marks):
    verdict = vitfit.gate(registry / "versions" / "2", data=marks, group="sheet").verdict
    (rule,) = (rule for rule in verdict.rules if rule.name == "leaks")
    assert rule.outcome != "pass"


def test_its_verdict_and_training_record_still_count(registry):
    vitfit.release.rollback(registry=registry)
    assert (
        vitfit.release.promote(registry / "versions" / "2", registry=registry).grounds == "verdict"
    )
    assert (
        len(
            Fingerprints.from_bytes(
                vitfit.load(registry / "versions" / "2").attachments[TRAINED_ON]
            )
        )
        == 60
    )
