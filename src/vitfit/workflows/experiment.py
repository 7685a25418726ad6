"""What `train` and `fit` share: one split of the data, and the models that are trained on it."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from vitfit.adaptation.channels import with_channels
from vitfit.adaptation.resize import resize, resized_contract
from vitfit.contract import Crop
from vitfit.data.dataset import Dataset
from vitfit.data.splits import Splits
from vitfit.deadline import Deadline
from vitfit.geometry import Size, SizeLike, parse_size
from vitfit.images.framing import crop_to_learn_with, orientation_note, sizes_to_try
from vitfit.images.locate import located_sizes
from vitfit.models.loading import load_model
from vitfit.models.model import Model
from vitfit.progress import log
from vitfit.report.records import Curve, DataSummary, SizeTrial, Split
from vitfit.runtime import Device
from vitfit.task import has_task_of, task_of
from vitfit.training.budget import least_seconds
from vitfit.training.distributed import Distributed
from vitfit.training.examples import Examples, balanced_subset
from vitfit.training.finetune import finetune, knows_classes
from vitfit.training.finishing import Trained
from vitfit.training.recipe import Recipe
from vitfit.training.run_state import RunState, open_run_state
from vitfit.training.windows.plan import WindowPlan
from vitfit.training.windows.train import train_windows

_SIZE_PRICE = 0.04
"""The share by which each doubling of the pixels must lower the validation loss."""
_ENCODER_PRICE, _LARGER_COST = 0.15, 3.3
"""The same share for a larger encoder, and how many times as long that takes."""
_PASSES_TO_LEARN = 6000
"""A run's time, in forward passes of the whole model, below which a larger input would not pay."""
_COST_EXPONENT, _GROWTHS = 1.2, (3.3, 24.0)
"""How time grows with the pixels, and the range of the most pixels, over those of the source."""
_CURVE_SHARES = (0.125, 0.25, 0.5)
_CONVOLUTION_STRIDE = Size(32, 32)


@contextmanager
def open_experiment(
    output: Path,
    splits: Splits,
    recipe: Recipe,
    *,
    identity: object,
    device: Device,
    resume: bool,
    overwrite: bool,
) -> Iterator["Experiment"]:
    """`identity` is whatever else the run depends on, which a resumed run must repeat."""
    parts = [([*map(str, p.paths)], p.labels) for p in (splits.train, splits.validation)]
    contents = splits.seen.records["digest"].tolist()
    with open_run_state(
        output,
        (identity, recipe, parts, contents),
        Distributed(device),
        resume=resume,
        overwrite=overwrite,
    ) as run_state:
        yield Experiment(splits, recipe, run_state)


@dataclass(frozen=True)
class Experiment:
    splits: Splits
    recipe: Recipe
    run_state: RunState

    def sizes_for(
        self, source: Model, size: SizeLike | None, crop: Crop | None, deadline: Deadline
    ) -> list[Size]:
        """The size that was asked for, or for "auto" those worth a trial, smallest first."""
        contract, shapes = source.contract, self.splits.sizes
        if crop == "locate":
            shapes = self.located_sizes()
        if size == "auto":
            most = self.run_state.remember("area", lambda: self._most_area(source, deadline))
            return sizes_to_try(shapes, contract.patch or _CONVOLUTION_STRIDE, contract.size, most)
        if size is None:
            return [contract.size]
        resized_contract(contract, size)
        if note := orientation_note(shapes, parse_size(size)):
            log.warning("%s", note)
        return [parse_size(size)]

    def _most_area(self, source: Model, deadline: Deadline) -> float:
        """In pixels: the largest input that there is time to train, though attention slows it."""
        each, area = (
            self.seconds_each(source, source.contract.size),
            math.prod(source.contract.size),
        )
        growth = (deadline.left / (_PASSES_TO_LEARN * each)) ** (1 / _COST_EXPONENT)
        return area * float(np.clip(growth, *_GROWTHS))

    def choose_encoder(self, small: Model, larger: str, deadline: Deadline) -> Model:
        """The `larger` one if there is time to train it, and its linear probe is clearly better."""

        def is_better() -> bool:
            each = _LARGER_COST * self.seconds_each(small, small.contract.size)
            if deadline.left < min(_GROWTHS) * _PASSES_TO_LEARN * each:
                return False
            models = [self.framed(m, m.contract.size, None) for m in (small, load_model(larger))]
            tried = self._trials(
                models, [each / _LARGER_COST, each], deadline.share(0.1), "encoder"
            )
            return tried[1].loss + 0.1 < (1 - _ENCODER_PRICE) * (tried[0].loss + 0.1)

        if not self.run_state.remember("encoder", is_better):
            return small
        log.info("validation data favours %s", larger)
        return load_model(larger)

    def retrains(self, source: Model) -> bool:
        """Whether vitfit has trained `source` on these classes before, so its choices stand."""
        trained = any(step.action == "train" for step in source.history)
        return trained and knows_classes(source, self.splits)

    def located_sizes(self) -> list[Size]:
        paths = self.splits.train.paths
        return located_sizes(paths[:: math.ceil(len(paths) / 64)])

    def framed(self, source: Model, size: Size, crop: Crop | None) -> Model:
        """`source` as a model of whole frames."""
        if source.contract.windows:
            source = source.without_windows()
        elif crop is None and self.retrains(source):
            crop = source.contract.crop
        crop = crop or crop_to_learn_with(source.contract, self.splits.sizes)
        return resize(source, size, crop=crop).on_scale(self.splits.sample_range)

    def seconds_each(self, source: Model, size: Size, device: Device | None = None) -> float:
        """How long one image takes at `size`, on the experiment's device or on another."""
        model, distributed = (
            self.framed(source, size, None),
            Distributed(device) if device else self.run_state.distributed,
        )
        images = Examples(self.splits.train.paths, model.contract, self.run_state.folder)
        return images.seconds_each(model.module, distributed)

    def least_seconds(self, seconds_each: float) -> float:
        return least_seconds(seconds_each, self.splits)

    def under(self, recipe: Recipe) -> "Experiment":
        return replace(self, recipe=recipe)

    def like(self, trained: Trained, share: float = 1.0) -> "Experiment":
        """An experiment that repeats the choices of a training, with that share of its steps."""
        return self.under(
            replace(
                self.recipe,
                head="patch" if trained.model.head == "patch" else "plain",
                blocks=trained.model.depth,
                steps=math.ceil(share * trained.steps) or None,
                batch_size=trained.batch_size,
            )
        )

    def train(
        self,
        name: str,
        model: Model,
        deadline: Deadline,
        teacher: Model | None = None,
        *,
        to_serve: bool = True,
    ) -> Trained:
        """Each training in an experiment needs a name of its own."""
        run_state = self.run_state.part(name)
        trained = finetune(
            model,
            self.splits,
            self.recipe,
            deadline=deadline,
            run_state=run_state,
            teacher=teacher,
            to_serve=to_serve,
        )
        for note in trained.notes if to_serve else ():
            log.warning("%s", note)
        return trained

    def train_windows(self, plan: WindowPlan, deadline: Deadline) -> Trained:
        return train_windows(plan, self.splits, self.recipe, deadline, self.run_state.part("model"))

    def choose_size(
        self, source: Model, sizes: Sequence[Size], crop: Crop | None, deadline: Deadline
    ) -> tuple[Size, tuple[SizeTrial, ...]]:
        """Fit a linear probe at each size, and take the best on validation data for its cost."""
        if len(sizes) == 1:
            return sizes[0], ()
        paces = [self.seconds_each(source, size) for size in sizes]
        models = [self.framed(source, size, crop) for size in sizes]
        tried = self._trials(models, paces, deadline, "size")
        costs = [
            (trial.loss + 0.1)
            * (1 + _SIZE_PRICE * math.log2(math.prod(size) / math.prod(sizes[0])))
            for size, trial in zip(sizes, tried, strict=True)
        ]
        chosen = sizes[costs.index(min(costs))]
        log.info("validation data favours %s", chosen.spelled())
        return chosen, tuple(
            SizeTrial(size=size, score=trial.score, chosen=size == chosen)
            for size, trial in zip(sizes, tried, strict=True)
        )

    def _trials(
        self, models: Sequence[Model], paces: Sequence[float], deadline: Deadline, name: str
    ) -> list[Trained]:
        """A linear probe on each. All read the same images, with half of the time."""
        images = self.run_state.remember(
            f"{name} trials", lambda: min(0.5 * deadline.left / sum(paces), 800)
        )
        experiment = self._thinned(int(0.7 * images), int(0.3 * images))
        experiment = experiment.under(replace(experiment.recipe, unfreeze="none"))
        return [
            experiment.train(
                f"{name} {done}",
                model,
                deadline.share(paces[done] / sum(paces[done:])),
                to_serve=False,
            )
            for done, model in enumerate(models)
        ]

    def teacher_for(self, student: Model, teacher: Model, deadline: Deadline) -> Model | None:
        """`teacher` if it knows the classes. Else it is trained first, and kept if it learns."""
        teacher = _reading_like(teacher, student)
        knows = set(self.splits.train.classes) <= set(teacher.contract.labels)
        if teacher.head_trained and knows and has_task_of(teacher.contract, self.splits.train):
            return teacher
        log.info("the teacher does not know these classes, so it is trained first")
        experiment = self.under(Recipe(steps=self.recipe.steps, seed=self.recipe.seed))
        trained = experiment.train(
            "teacher", self.beside(teacher, student), deadline, to_serve=False
        )
        chance = task_of(trained.model.contract).scoring.chance(len(self.splits.train.classes))
        if trained.estimate.low > chance:
            return trained.model
        log.warning("the teacher is no better than chance on validation data, so it is left out")
        return None

    def beside(self, other: Model, model: Model) -> Model:
        """`other` with the crop of `model`, and its size as nearly as the patch allows."""
        patch = other.contract.patch or Size(1, 1)
        sides = zip(model.contract.size, patch, strict=True)
        size = Size(*(max(round(side / step), 1) * step for side, step in sides))
        return resize(_reading_like(other, model), size, crop=model.contract.crop)

    def learning_curve(
        self, task: str, name: str, model: Model, whole: Trained, deadline: Deadline
    ) -> Curve:
        """The validation score from nested shares of the labels, ending with the `whole`."""
        total, points = len(self.splits.train), {}
        for done, share in enumerate(_CURVE_SHARES):
            experiment = self.like(whole, share)._thinned(
                round(share * total), len(self.splits.validation)
            )
            allowed = deadline.share(share / sum(_CURVE_SHARES[done:]))
            trained = experiment.train(f"{task} {share}", model, allowed, to_serve=False)
            points[len(experiment.splits.train)] = trained.score
        return Curve(name=name, points=tuple({**points, total: whole.score}.items()))

    def summary(self, note: str | None = None) -> DataSummary:
        parts = {name: getattr(self.splits, name) for name in ("train", "validation", "test")}
        splits = tuple(
            Split(
                name=name,
                images=len(part),
                groups=len(set(part.groups)),
                classes=dict(sorted(Counter(chain(*part.label_sets)).items())),
            )
            for name, part in parts.items()
            if part is not None
        )
        return DataSummary(splits=splits, group=self.splits.record.group, note=note)

    def _thinned(self, train: int, validation: int) -> "Experiment":
        """Fewer images, for a training whose model is never served and so needs no thresholds."""

        def thin(part: Dataset, count: int) -> Dataset:
            count = max(count, 4 * len(self.splits.train.classes))
            return balanced_subset(part, count, self.recipe.seed)

        splits = replace(
            self.splits,
            train=thin(self.splits.train, train),
            validation=thin(self.splits.validation, validation),
        )
        return Experiment(splits, replace(self.recipe, min_recall={}), self.run_state)


def _reading_like(other: Model, model: Model) -> Model:
    """`other` with the channels and scale of `model`, so that both can be shown the same pixels."""
    contract = model.contract
    other = with_channels(other, channels=contract.channels, order=contract.channel_order)
    return other.on_scale(contract.sample_range)
