from dataclasses import replace
from unittest.mock import Mock

import onnx
import pytest
import torch

import vitfit
from tests.tiny import tiny_bundle
from vitfit.adaptation.distillation import SelfDistillation
from vitfit.adaptation.resize import resize
from vitfit.bundle import open_bundle
from vitfit.compression import candidates, estimator, search
from vitfit.compression.config import SearchConfig
from vitfit.compression.distillation import ReducedStudent
from vitfit.compression.guide import fit_guides
from vitfit.compression.reduced import Reduced
from vitfit.compression.teachers import TeacherEnsemble, at_trained_grid
from vitfit.pipeline import Pipeline
from vitfit.runtimes.onnx import quantise
from vitfit.runtimes.pytorch.session import TorchSession
from vitfit.training.examples import Examples
from vitfit.training.loop import Plan, run_loop


@pytest.fixture(scope="module")
def trained(tmp_path_factory, marks):
    folder = tmp_path_factory.mktemp("trained")
    source = tiny_bundle(folder / "source", depth=4)
    options = {"group": "sheet", "size": "64x96", "steps": 40, "head": "patch"}
    return vitfit.train(source, marks, folder / "model", **options).path


@pytest.fixture(autouse=True)
def few_candidates(monkeypatch):
    monkeypatch.setattr(search, "SHARES", (1.0, 0.7, 0.3))
    monkeypatch.setattr(candidates, "_RECOVERY_STEPS", 20)
    monkeypatch.setattr(estimator, "_MOST_VIEWS", 2)


@pytest.fixture
def device(monkeypatch):
    """Stands in for the clock: a graph takes `speeds` by precision, times its share of tokens."""
    speeds = {"float": 100.0, "int8": 50.0}
    attempt = candidates.CandidateBuilder.attempt

    def timed(self, compression, *model):
        each = speeds["float" if compression.tolerance is None else "int8"] * compression.share
        self._latency = lambda session: (each, each)
        return attempt(self, compression, *model)

    monkeypatch.setattr(candidates.CandidateBuilder, "attempt", timed)
    monkeypatch.setattr(candidates.CandidateBuilder, "_latency", lambda *_: (100.0, 100.0))
    monkeypatch.setattr(candidates.CandidateBuilder, "time_in_turns", lambda *_: None)
    return speeds


def operators(bundle):
    return {node.op_type for node in onnx.load(open_bundle(bundle).graph).graph.node}


def test_it_writes_the_fastest_file_within_the_drop(cli, trained, marks, tmp_path, device):
    arguments = ("--data", marks, "--group", "sheet", "--slice", "camera", "--max-drop", 20)
    done = cli("optimize", trained, "-o", tmp_path / "out", *arguments, "--json")
    assert done.status == 0
    passing = [c for c in done.json["optimisation"]["candidates"] if not c["rejected"]]
    assert done.json["chosen"]["latency_ms"] == min(c["latency_ms"] for c in passing) < 50
    assert {"MatMulIntegerToFloat", "TopK"} <= operators(tmp_path / "out")
    assert "Resize" not in operators(tmp_path / "out")
    assert open_bundle(tmp_path / "out").contract == open_bundle(trained).contract
    assert cli("inspect", tmp_path / "out", "--verify").status == 0
    assert "<svg" in (tmp_path / "out" / "report.html").read_text()
    assert not [path for path in (tmp_path / "out").iterdir() if path.is_dir()]


def test_without_labels_it_says_that_the_loss_is_estimated(cli, trained, marks, tmp_path):
    done = cli("optimize", trained, "-o", tmp_path / "out", "--images", marks.parent / "images")
    assert done.status == 0 and "estimated" in done.out


@pytest.mark.parametrize("budget", [None, "80ms"])
def test_int8_that_ruins_the_answers_is_not_chosen(
    trained, marks, tmp_path, device, monkeypatch, budget
):
    best = quantise.best_product

    def spoiled(weight, bias, seen):
        return best(weight, bias + 30 * (-1) ** torch.arange(weight.shape[1]).float().numpy(), seen)

    monkeypatch.setattr(quantise, "best_product", spoiled)
    result = vitfit.optimize(
        trained, tmp_path / "out", data=marks, group="sheet", max_latency=budget
    )
    ruined = result.optimisation.candidates[1]
    assert ruined.name == "int8" and ruined.loss > 20 and not ruined.chosen
    assert "MatMulIntegerToFloat" not in operators(tmp_path / "out")


def test_int8_survives_one_unlucky_timing(trained, marks, tmp_path, device, monkeypatch):
    def timed_again(self, finalists):
        self.candidates[1] = self.candidates[1].changed(latency_ms=50.0)
        device["int8"] = 50.0

    device["int8"] = 130.0
    monkeypatch.setattr(candidates.CandidateBuilder, "time_in_turns", timed_again)
    vitfit.optimize(trained, tmp_path / "out", data=marks, group="sheet", max_drop=50)
    assert "MatMulIntegerToFloat" in operators(tmp_path / "out")


def test_int8_that_is_slower_here_is_not_chosen(trained, marks, tmp_path, device):
    device["int8"] = 130.0
    vitfit.optimize(trained, tmp_path / "out", data=marks, group="sheet", max_drop=50)
    assert "MatMulIntegerToFloat" not in operators(tmp_path / "out")


@pytest.mark.parametrize(
    ("budget", "status", "latency"),
    [("200ms", 0, 100), ("60ms", 0, 50), ("40ms", 0, 35), ("1ms", 1, 15)],
)
def test_a_latency_budget_gets_the_mildest_file_that_meets_it(
    cli, trained, marks, tmp_path, device, budget, status, latency
):
    arguments = ("--data", marks, "--group", "sheet", "--max-latency", budget, "--json")
    done = cli("optimize", trained, "-o", tmp_path / "out", *arguments)
    assert (done.status, done.json["chosen"]["latency_ms"]) == (status, latency)
    assert ("nothing meets" in done.err) == bool(status)


def test_only_a_model_enlarged_since_its_training_gets_a_second_teacher(trained, marks, tmp_path):
    assert at_trained_grid(vitfit.load(trained)) is None
    vitfit.transfer(trained, tmp_path / "large", size="128x192")
    large = vitfit.load(tmp_path / "large")
    assert at_trained_grid(large).contract.size == (64, 96)

    paths = sorted((marks.parent / "images").iterdir())[:12]
    config = SearchConfig(learn_from=paths, held_out=paths, max_drop=1, max_latency_ms=None)
    reference, small = Pipeline(TorchSession(large)), at_trained_grid(large)

    class Mean(TorchSession):
        def run(self, batch):
            outputs = TeacherEnsemble(large, small)(torch.from_numpy(batch))
            return {name: each.detach().numpy() for name, each in outputs.items()}

    def estimator_with(teacher):
        options = {"readings": 12, "caution": estimator.USUAL, "folder": tmp_path}
        return estimator.AccuracyEstimator(reference, config, second_teacher=teacher, **options)

    contrary = small.copy()
    contrary.module.patch_head.temperature.neg_()
    alone, together = estimator_with(contrary), estimator_with(small)
    assert alone.second_teacher is None and together.second_teacher is small
    # Moving from the reference to the mean is a loss by the first, and a gain by the second.
    loss, gain = (each.loss(Pipeline(Mean(large))) for each in (alone, together))
    assert gain.estimate < 0 < loss.estimate
    assert gain.bound == gain.estimate and loss.bound > loss.estimate


def test_tolerances_that_spare_the_same_layers_are_calibrated_and_scored_once(
    trained, marks, tmp_path, device, monkeypatch
):
    monkeypatch.setattr(search, "SHARES", (1.0,))
    monkeypatch.setattr(search, "TOLERANCES", (10.0, 9.0, 8.0))
    monkeypatch.setattr(search, "_INT8_ALLOWANCE", -1.0)  # No loss is small enough to stop at.
    monkeypatch.setattr(search, "_FEW_CLASSES", 0)
    monkeypatch.setattr(quantise, "watch", watch := Mock(wraps=quantise.watch))
    result = vitfit.optimize(trained, tmp_path / "out", data=marks, group="sheet", max_drop=50)
    assert [each.name for each in result.optimisation.candidates] == ["float", "int8"]
    assert watch.call_count == 1


def test_a_backbone_keeps_every_token(marks, tmp_path, device):
    backbone = tiny_bundle(tmp_path / "backbone", head="none", depth=4)
    vitfit.optimize(backbone, tmp_path / "out", images=marks.parent / "images")
    assert "TopK" not in operators(tmp_path / "out")
    outputs = onnx.load(tmp_path / "out" / "model.onnx").graph.output
    assert "features" in [output.name for output in outputs]


def test_self_distillation_brings_a_reduced_model_back_towards_the_whole(trained, marks, tmp_path):
    model = vitfit.load(trained)
    paths = sorted((marks.parent / "images").iterdir())
    learned, held = (Examples(part, model.contract, tmp_path) for part in (paths[30:], paths[:30]))
    batch = held.inputs(list(held.pixels(range(30))), "cpu")
    reduced = Reduced(model.copy(), {1: 8}, fit_guides(model, [1], [batch[:4]]))

    def error():
        return (reduced(batch)["logits"] - model.read(batch)["logits"]).var(dim=1).mean().item()

    before = error()
    plan = Plan(examples=len(learned), batch_size=4, steps=60)
    student = ReducedStudent(reduced)
    run_loop(SelfDistillation(student, TeacherEnsemble(model), learned), plan, description="test")
    assert error() < 0.8 * before

    two_sizes = SelfDistillation(student, TeacherEnsemble(model, resize(model, (32, 48))), learned)
    run = run_loop(two_sizes, replace(plan, steps=2), description="test")
    assert run.steps == 2 and not run.stopped


@pytest.mark.parametrize(
    ("arguments", "words"),
    [((), "either --images"), (("--data", ".", "--max-drop", -1), "from 0 to 100")],
)
def test_bad_input_is_refused(cli, trained, tmp_path, arguments, words):
    done = cli("optimize", trained, "-o", tmp_path / "out", *arguments)
    assert done.status == 2 and words in done.err and not list(tmp_path.iterdir())
