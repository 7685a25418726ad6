from dataclasses import replace

import onnx
import pytest
import torch

import vitfit
from tests.tiny import tiny_bundle
from vitfit.adaptation.resize import resize
from vitfit.bundle import open_bundle
from vitfit.compression import candidates, estimator, search
from vitfit.compression.guide import fit_guides
from vitfit.compression.recovery import RecoveryObjective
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
        self.attempts[1] = replace(self.attempts[1], latency_ms=50.0)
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


def test_only_a_model_enlarged_since_its_training_gets_a_second_opinion(trained, marks, tmp_path):
    assert at_trained_grid(vitfit.load(trained)) is None
    vitfit.transfer(trained, tmp_path / "large", size="128x192")
    large = vitfit.load(tmp_path / "large")
    assert at_trained_grid(large).contract.size == (64, 96)

    reference, paths = (
        Pipeline(TorchSession(large)),
        sorted((marks.parent / "images").iterdir())[:12],
    )
    bench = estimator.AccuracyEstimator(
        reference, paths, (), margin=1, readings=12, caution=estimator.USUAL, folder=tmp_path
    )
    contrary = at_trained_grid(large)
    contrary.module.patch_head.temperature.neg_()
    assert not bench.consult(TeacherEnsemble(contrary))
    assert bench.consult(TeacherEnsemble(at_trained_grid(large)))
    assert bench.loss(reference).estimate == 0


def test_a_backbone_keeps_every_token(marks, tmp_path, device):
    backbone = tiny_bundle(tmp_path / "backbone", head="none", depth=4)
    vitfit.optimize(backbone, tmp_path / "out", images=marks.parent / "images")
    assert "TopK" not in operators(tmp_path / "out")
    outputs = onnx.load(tmp_path / "out" / "model.onnx").graph.output
    assert "features" in [output.name for output in outputs]


def test_recovery_brings_a_reduced_model_back_towards_the_whole(trained, marks, tmp_path):
    model = vitfit.load(trained)
    paths = sorted((marks.parent / "images").iterdir())
    learned, held = (Examples(part, model.contract, tmp_path) for part in (paths[30:], paths[:30]))
    batch = held.inputs(list(held.pixels(range(30))), "cpu")
    reduced = Reduced(model.copy(), {1: 8}, fit_guides(model, [1], [batch[:4]]))

    def error():
        return (reduced(batch)["logits"] - model.read(batch)["logits"]).var(dim=1).mean().item()

    before = error()
    plan = Plan(examples=len(learned), batch_size=4, steps=60)
    run_loop(RecoveryObjective(reduced, TeacherEnsemble(model), learned), plan, description="test")
    assert error() < 0.8 * before

    two_sizes = RecoveryObjective(reduced, TeacherEnsemble(model, resize(model, (32, 48))), learned)
    run = run_loop(two_sizes, replace(plan, steps=2), description="test")
    assert run.steps == 2 and not run.stopped


@pytest.mark.parametrize(
    ("arguments", "words"),
    [((), "either --images"), (("--data", ".", "--max-drop", -1), "from 0 to 100")],
)
def test_bad_input_is_refused(cli, trained, tmp_path, arguments, words):
    done = cli("optimize", trained, "-o", tmp_path / "out", *arguments)
    assert done.status == 2 and words in done.err and not list(tmp_path.iterdir())
