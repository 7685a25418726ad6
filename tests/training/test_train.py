import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

import vitfit
from tests.checkpoints import save_timm
from tests.tiny import tiny_bundle
from vitfit.images.preprocess import load_pixels, normalise
from vitfit.training import labels, loop, probe, rates
from vitfit.training.teacher import TeacherObjective


def train(model, data, output, **options):
    return vitfit.train(model, data, output, **{"group": "sheet", "steps": 10, **options})


def score(model, marks):
    (evaluation,) = vitfit.eval([model], marks.with_name("test.csv"), group="sheet").models
    return evaluation.balanced_accuracy.value


def largest_gap(first, second):
    ours, theirs = vitfit.load(first).tensors(), vitfit.load(second).tensors()
    return max((ours[name] - theirs[name]).abs().max().item() for name in ours)


@pytest.fixture
def last_stage_wins(monkeypatch):
    """For tests of the trained weights, whose few steps would not beat the linear probe."""
    monkeypatch.setattr(labels.LabelObjective, "review", lambda self: 1000.0 - self.frozen_blocks)


def draw_stripes(folder, count, seed):
    """Faint stripes under noise. Half are inverted, so no linear function of the pixels helps."""
    random = np.random.default_rng(seed)
    for label, along in zip(("across", "down"), np.indices((32, 48, 3)), strict=False):
        (folder / label).mkdir(parents=True)
        for number in range(count):
            pixels = random.normal(128 + 8 * (-1) ** (along + number), 40).clip(0, 255)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / label / f"{number}.png")
    return folder


def test_fine_tuning_beats_the_linear_probe(pretrained, tmp_path):
    data, test = draw_stripes(tmp_path / "train", 80, 0), draw_stripes(tmp_path / "test", 50, 1)
    vitfit.train(pretrained, data, tmp_path / "linear", head="plain", unfreeze="none")
    vitfit.train(pretrained, data, tmp_path / "tuned", head="plain", steps=400)
    linear, tuned = vitfit.eval([tmp_path / "linear", tmp_path / "tuned"], test).models
    assert linear.balanced_accuracy.value < 75 and tuned.balanced_accuracy.value > 92


@pytest.mark.usefixtures("last_stage_wins")
@pytest.mark.parametrize("augment", ["auto", "heavy", "mae", "dino"])
def test_preparing_batches_ahead_changes_no_bit(pretrained, marks, tmp_path, monkeypatch, augment):
    for name, threads in (("serial", 1), ("ahead", 4)):
        monkeypatch.setitem(loop._THREADS, "cpu", threads)
        if augment in ("mae", "dino"):
            images = marks.parent / "images"
            vitfit.pretrain(pretrained, images, tmp_path / name, method=augment, steps=12)
        else:
            steps = 70 if augment == "auto" else 12  # Vetting needs a longer run.
            result = train(pretrained, marks, tmp_path / name, augment=augment, steps=steps)
            assert result.report.stages[-1].kept
    assert largest_gap(tmp_path / "serial", tmp_path / "ahead") == 0


def test_it_learns_small_marks_and_records_how(cli, pretrained, marks, tmp_path):
    done = cli(
        "train", pretrained, marks, "-o", tmp_path / "out", "--group", "sheet", "--size", "64x96",
        "--steps", 20, "--min-recall", "hole=80%", "--json",
    )  # fmt: skip
    assert done.status == 0
    stages = done.json["report"]["stages"]
    assert [stage["steps"] for stage in stages[-2:]] == [2, 18]
    assert sum(stage["kept"] for stage in stages) == 1
    model = vitfit.load(tmp_path / "out")
    assert (model.head, model.contract.crop, model.contract.grid) == ("patch", "stretch", (8, 12))
    assert list(model.contract.thresholds) == ["hole"]
    assert model.history[-1].tensors["patch_head.evidence.weight"] == "trained"
    assert score(tmp_path / "out", marks) > 90
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.mark.usefixtures("last_stage_wins")
def test_a_seeded_run_repeats_and_survives_an_interruption(
    pretrained, marks, tmp_path, monkeypatch
):
    assert train(pretrained, marks, tmp_path / "whole").report.stages[-1].kept
    train(pretrained, marks, tmp_path / "other seed", seed=1)
    steps = iter(range(100))

    def interrupt(self, fraction):
        if next(steps) == 6:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(labels.LabelObjective, "after_step", interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(pretrained, marks, tmp_path / "cut")
    with pytest.raises(vitfit.InputError, match="--resume"):
        train(pretrained, marks, tmp_path / "cut")
    with pytest.raises(vitfit.InputError, match="other data or options"):
        train(pretrained, marks, tmp_path / "cut", resume=True, steps=11)
    train(pretrained, marks, tmp_path / "cut", resume=True)
    assert next(steps) == 11
    assert largest_gap(tmp_path / "whole", tmp_path / "cut") == 0
    assert largest_gap(tmp_path / "whole", tmp_path / "other seed") > 0


def test_a_ruinous_rate_never_ends_below_the_linear_probe(pretrained, marks, tmp_path, monkeypatch):
    monkeypatch.setattr(rates, "_STEP_SHARE", 30.0)
    result = train(pretrained, marks, tmp_path / "out", steps=30, size="64x96", head="patch")
    linear, *_, last = result.report.stages
    assert linear.kept and result.score == linear.score > last.score
    assert vitfit.load(tmp_path / "out").history[-1].tensors["pos_embed"] == "copied"


@pytest.mark.parametrize(("guessing", "afresh"), [(0.0, True), (9.0, False)])
def test_a_linear_probe_that_only_guesses_is_not_built_on(
    pretrained, marks, tmp_path, monkeypatch, guessing, afresh
):
    monkeypatch.setattr(probe, "_GUESSING", guessing)
    heads, forward = [], labels.LabelObjective.forward

    def watched(self, batch):
        heads.append(self.network.patch_head.evidence.weight.norm().item())
        return forward(self, batch)

    monkeypatch.setattr(labels.LabelObjective, "forward", watched)
    train(pretrained, marks, tmp_path / "out", head="patch", steps=1)
    assert (heads[0] < 0.2) == afresh


def test_a_batch_norm_takes_new_statistics_while_it_learns(marks, tmp_path, last_stage_wins):
    (tmp_path / "source").mkdir()
    save_timm("resnet", tmp_path / "source")
    train(tmp_path / "source", marks, tmp_path / "out", size="32x64", steps=2)
    before, after = (vitfit.load(tmp_path / name).tensors() for name in ("source", "out"))
    assert not torch.equal(before["bn1.running_mean"], after["bn1.running_mean"])


@pytest.mark.parametrize("family", ["swin", "beit", "eva02", "resnet", "siglip"])
@pytest.mark.parametrize("head", ["patch", "plain"])
def test_every_family_trains_its_first_layer(family, head, marks, tmp_path, last_stage_wins):
    (tmp_path / "source").mkdir()
    save_timm(family, tmp_path / "source")
    train(tmp_path / "source", marks, tmp_path / "out", size="32x64", head=head, steps=2)
    model = vitfit.load(tmp_path / "out")
    first = "conv1.weight" if family == "resnet" else "patch_embed.proj.weight"
    assert (model.head, model.history[-1].tensors[first]) == (head, "trained")


@pytest.mark.usefixtures("last_stage_wins")
def test_a_distillation_token_learns_the_teachers_answer(pretrained, marks, tmp_path, monkeypatch):
    teacher = tiny_bundle(
        tmp_path / "teacher", size=(16, 24), labels=("stain", "x", "hole", "clean")
    )
    stain = torch.tensor([0.0, 0.0, 1.0])
    monkeypatch.setattr(TeacherObjective, "_answers", lambda _, x, __: stain.expand(len(x), 3))
    train(
        pretrained,
        marks,
        tmp_path / "out",
        teacher=teacher,
        steps=300,
        augment="heavy",
        batch_size=2,
    )
    model = vitfit.load(tmp_path / "out")
    assert model.contract.prefix.distillation_tokens == 1
    paths = sorted((marks.parent / "images").iterdir())[:15]
    pixels = np.stack([load_pixels(path, model.contract) for path in paths])
    tokens = model.encoder.forward_features(torch.from_numpy(normalise(pixels, model.contract)))
    taught, labelled = model.encoder.head_dist(tokens[:, 1]), model.encoder.head(tokens[:, 0])
    assert (taught.argmax(dim=1) == 2).all()
    assert taught.softmax(1)[:, 2].mean() > labelled.softmax(1)[:, 2].mean()


def test_a_teacher_that_lacks_the_classes_is_trained_first(cli, pretrained, marks, tmp_path):
    arguments = ("--group", "sheet", "--steps", 2, "--teacher", pretrained, "--head", "patch")
    done = cli("train", pretrained, marks, "-o", tmp_path / "out", *arguments)
    assert done.status == 0 and "trained first" in done.err


def test_a_colour_teacher_teaches_a_grey_student(pretrained, marks, tmp_path):
    vitfit.transfer(pretrained, tmp_path / "grey", channels=1)
    result = train(tmp_path / "grey", marks, tmp_path / "out", teacher=pretrained, steps=2)
    assert result.steps == 2 and vitfit.load(result.path).contract.channels == 1


def test_auto_size_takes_the_shape_of_the_images(pretrained, marks, tmp_path):
    trials = train(pretrained, marks, tmp_path / "out", size="auto", steps=1).report.size_trials
    assert len(trials) == 3 and all(trial.size.width > trial.size.height for trial in trials)
    (chosen,) = (trial.size for trial in trials if trial.chosen)
    assert vitfit.load(tmp_path / "out").contract.size == chosen


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--time", "2s"), "too short"),
        (("--time", "10"), "not a duration"),
        (("--size", "60x96"), "56 or 64"),
        (("--blocks", 3), "at most 2"),
        (("--min-recall", "tear=0.9"), "not a class"),
        (("--min-recall", "hole"), "CLASS=X"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(
    cli, pretrained, marks, tmp_path, arguments, words
):
    done = cli("train", pretrained, marks, "-o", tmp_path / "out", "--group", "sheet", *arguments)
    assert done.status == 2 and words in done.err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("method", [None, "dino"])
def test_two_processes_give_the_result_of_one(
    cli, pretrained, marks, tmp_path, monkeypatch, method
):
    monkeypatch.setenv("VITFIT_PRECISION", "float32")
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")  # A saved setting has no say.
    arguments = [
        "train",
        pretrained,
        marks,
        "--group",
        "sheet",
        "--head",
        "plain",
        "--size",
        "64x96",
    ]
    if method:
        arguments = ["pretrain", pretrained, marks.parent / "images", "--method", method]
    # Enough steps to vet the transforms, and too few for rounding to grow into a difference.
    steps = 100 if method else 40
    arguments += ["--steps", steps, "--device", "cpu", "--json", "-o"]
    alone = cli(*arguments, tmp_path / "one").json
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    )
    command = [
        sys.executable,
        *launch.split(),
        "-m",
        "vitfit",
        *map(str, arguments),
        tmp_path / "two",
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count('"path"') == 1 and alone["steps"] == steps
    # Not the weights: Adam turns rounding into steps along directions that change no output.
    batch = torch.randn(4, 3, *vitfit.load(tmp_path / "one").contract.size)
    one, two = (vitfit.load(tmp_path / name) for name in ("one", "two"))
    assert two.history[-1].tensors["blocks.1.mlp.fc1.weight"] == "trained"
    assert torch.allclose(one.module(batch), two.module(batch), rtol=2e-3, atol=2e-2)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["one", "two"]


@pytest.mark.parametrize("larger_is_blind", [False, True])
def test_auto_takes_the_larger_encoder_only_if_it_is_clearly_better(
    pretrained, marks, tmp_path, monkeypatch, larger_is_blind
):
    blind = tiny_bundle(tmp_path / "blind", size=(8, 8), labels=("x", "y"), embed_dim=2)
    small, larger = (pretrained, blind) if larger_is_blind else (blind, pretrained)
    monkeypatch.setattr("vitfit.workflows.opening.SMALL_ENCODER", str(small))
    monkeypatch.setattr("vitfit.commands.train.LARGER_ENCODER", str(larger))
    result = train("auto", marks, tmp_path / "out", unfreeze="none")
    assert vitfit.load(result.path).encoder.num_features == 32


def test_with_few_objects_the_validation_images_are_learned_last(
    pretrained, marks, tmp_path, monkeypatch
):
    learned, start = [], labels.LabelObjective.__init__

    def counted(self, model, images, *others, **options):
        learned.append(len(images))
        start(self, model, images, *others, **options)

    monkeypatch.setattr(labels.LabelObjective, "__init__", counted)
    result = train(pretrained, marks, tmp_path / "out", steps=150, min_recall={"hole": 0.8})
    assert learned == [48, 48, 60] and result.steps == 150
    assert [stage.name for stage in result.report.stages if stage.kept] == ["all objects"]
    assert score(result.path, marks) > 85
    served = vitfit.optimize(result.path, tmp_path / "fast", data=marks, max_drop=0)
    before, after = (vitfit.load(each.path).contract.thresholds for each in (result, served))
    assert after["hole"] <= before["hole"]
