"""Measuring what a resize cost on the user's images, and undoing it by self-distillation."""

import math
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vitfit.adaptation.agreement import Agreement, agreement, observe
from vitfit.adaptation.distillation import ResizedStudent, SelfDistillation, reader_of
from vitfit.adaptation.methods import alternatives, best_method, library_method
from vitfit.adaptation.resize import resize_with
from vitfit.adaptation.views import canvas_contract, read_all, scaled
from vitfit.bundle import Step
from vitfit.contract import Contract, Record
from vitfit.images.preprocess import Pixels
from vitfit.models.devices import torch_device
from vitfit.models.model import Model
from vitfit.progress import log, task
from vitfit.runtime import Device
from vitfit.training.loop import Plan, run_loop

PLAIN, RULE = "timm's resize", "rule without images"
DISTILLED, HALVED = "self-distillation", "self-distillation, halved"
FEWEST_TO_LEARN_FROM = 16
_MOST_HELD_OUT = 200
_MOST_BYTES = 1e9
# Self-distillation of ViT-Ti may cost this many forward passes of the source. At twice the
# source's size, that is about one epoch of fine-tuning on 300 images.
_PASSES, _SMALL_MODEL = 6400, 6e6
_FEWEST_VIEWS, _FEWEST_STEPS = 120, 150


class Findings(Record):
    held_out: int
    learned_from: int = 0
    steps: int = 0
    candidates: dict[str, Agreement]
    """The first is the plain resize."""
    chosen: str

    @property
    def before(self) -> Agreement:
        return next(iter(self.candidates.values()))

    @property
    def after(self) -> Agreement:
        return self.candidates[self.chosen]


def findings_of(model: Model) -> Findings:
    """What the last `repair` or `check` found."""
    step = next(step for step in reversed(model.history) if step.action in ("repair", "check"))
    return Findings.model_validate(step.details)


def check(
    source: Model, resized: Model, paths: Sequence[Path], *, seed: int = 0, device: Device = "auto"
) -> Model:
    """`resized` as it is, with its agreement in its history."""
    candidates = _Candidates(
        source, resized.contract, _shuffled(paths, seed)[:_MOST_HELD_OUT], device
    )
    candidates.enter("without repair", resized)
    return candidates.winner("check")


def repair(
    source: Model,
    resized: Model,
    paths: Sequence[Path],
    *,
    steps: int | None = None,
    seconds: float | None = None,
    seed: int = 0,
    device: Device = "auto",
) -> Model:
    """The candidate that follows `source` most closely on held-out images.

    `resized` is `resize(source, ...)`. The plain resize is a candidate, so nothing worse comes
    back. `seconds` cuts the training short, at the price of a result that depends on the machine.
    """
    began, contract = time.monotonic(), resized.contract
    if (contract.grid, contract.patch) == (source.contract.grid, source.contract.patch):
        return check(source, resized, paths, seed=seed, device=device)
    paths = _shuffled(paths, seed)
    held_out = min(max(len(paths) // 5, FEWEST_TO_LEARN_FROM), _MOST_HELD_OUT)
    if len(paths) < held_out + FEWEST_TO_LEARN_FROM:
        held_out = len(paths)
        log.warning("%d images are too few to learn from: give a few hundred", len(paths))
    candidates = _Candidates(source, contract, paths[:held_out], device)
    plain = library_method("timm")
    candidates.enter(PLAIN, resize_with(plain, source, contract))
    if best_method(source, contract) != plain:
        candidates.enter(RULE, resized)
    for name, method in alternatives(source, contract).items():
        candidates.enter(name, resize_with(method, source, contract))

    views = _affordable_views(source, resized)
    batch_size = min(max(views // _FEWEST_STEPS, 2), 8)
    steps = views // batch_size if steps is None else steps
    canvas = canvas_contract(contract, source.contract)
    most = min(steps * batch_size, int(_MOST_BYTES / (math.prod(canvas.size) * canvas.channels)))
    canvases = read_all(paths[held_out:][:most], canvas)
    reserved = time.monotonic() - began + 2 * candidates.seconds_each
    left = None if seconds is None else seconds - reserved
    if not canvases or (left is not None and left <= 0):
        return candidates.winner("repair")
    student = ResizedStudent(candidates.closest(), source.contract)
    objective = SelfDistillation(student, reader_of(source), canvases)
    plan = Plan(examples=len(canvases), batch_size=batch_size, steps=steps, seconds=left, seed=seed)
    run = run_loop(objective, plan, description="Self-distillation", device=device)
    candidates.enter(DISTILLED, student.result())
    # If the resize did little harm, much of what was learned is noise, and half of it does better.
    student.adjustments.halve()
    candidates.enter(HALVED, student.result())
    return candidates.winner("repair", learned_from=len(canvases), steps=run.steps)


def _affordable_views(source: Model, resized: Model) -> int:
    """How many views to learn from. It depends on the models alone, so that a result repeats."""

    def work(model: Model) -> float:
        assert model.contract.grid
        tokens, windows = model.contract.grid.cells, model.contract.positions == "windows"
        attention = 0 if windows else tokens / (6 * model.encoder.embed_dim)
        return tokens * (1 + attention)

    # Larger models get fewer passes, but more time.
    weights = sum(parameter.numel() for parameter in source.module.parameters())
    passes = _PASSES * min(1, math.sqrt(_SMALL_MODEL / weights))
    # A view costs a pass of the source, and a pass of the student forwards and two backwards.
    return max(round(passes / (1 + 3 * work(resized) / work(source))), _FEWEST_VIEWS)


class _Candidates:
    """Candidates for one contract, compared with the source on the same images."""

    def __init__(
        self, source: Model, contract: Contract, paths: Sequence[Path], device: Device
    ) -> None:
        self._device = torch_device(device)
        self._pictures = read_all(paths, contract)
        with task("Running the source"):
            self._target = observe(source, _for_source(source, contract, paths), self._device)
        self._models: dict[str, Model] = {}
        self._found: dict[str, Agreement] = {}
        self.seconds_each = 0.0

    def enter(self, name: str, model: Model) -> None:
        began = time.monotonic()
        with task(f"Measuring: {name}"):
            outputs = observe(model, self._pictures, self._device)
        found = agreement(outputs, self._target, model.contract)
        self._models[name], self._found[name] = model, found
        self.seconds_each = time.monotonic() - began

    def closest(self) -> Model:
        return self._models[min(self._found, key=lambda name: self._found[name].distance)]

    def winner(self, action: str, **work: int) -> Model:
        """The closest candidate that is no worse than the first by any measure, with a record."""
        plain = next(iter(self._found.values()))
        fit = [name for name, found in self._found.items() if found is plain or found.beats(plain)]
        chosen = min(fit, key=lambda name: self._found[name].distance)
        findings = Findings(
            held_out=len(self._pictures), candidates=self._found, chosen=chosen, **work
        )
        model = self._models[chosen]
        return model.recorded(Step(action=action, details=findings.model_dump()))


def _for_source(source: Model, contract: Contract, paths: Sequence[Path]) -> list[Pixels]:
    """A classifier gets images in its own shape. A backbone must see the student's frame."""
    if source.head_trained:
        framing = {"crop": contract.crop, "crop_fraction": contract.crop_fraction}
        return read_all(paths, source.contract.changed(**framing))
    canvases = read_all(paths, canvas_contract(contract, source.contract))
    return [scaled(canvas, source.contract) for canvas in canvases]


def _shuffled(paths: Sequence[Path], seed: int) -> list[Path]:
    distinct = list(dict.fromkeys(path.resolve() for path in paths))
    return [distinct[index] for index in np.random.default_rng(seed).permutation(len(distinct))]
