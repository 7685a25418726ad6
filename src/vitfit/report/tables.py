"""Rows of text, for the page and the terminal alike."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from textwrap import shorten
from typing import NamedTuple, TypeVar

from vitfit.contract import Contract
from vitfit.evaluation.accuracy import Evaluation, PartScore
from vitfit.evaluation.latency import Timing
from vitfit.evaluation.scores import absent
from vitfit.report.records import Evidence, Measured
from vitfit.task import MULTILABEL, UNFAMILIAR, task_of

T = TypeVar("T")
Row = tuple[str, ...]

_MOST_MATRIX_CLASSES = 12


def model_columns(evidence: Evidence) -> dict[str, Measured]:
    if evidence.baseline:
        return {"old": evidence.baseline, "new": evidence.candidate}
    return {"model": evidence.candidate}


def headline_rows(evidence: Evidence) -> list[Row]:
    models = list(model_columns(evidence).values())
    cells: dict[str, Callable[[Measured], str | None]] = {
        "name": lambda model: model.name,
        "size": lambda model: _size(model.contract),
        "balanced accuracy": lambda model: model.evaluation.balanced_accuracy.spelled(),
    }
    timed = timing_rows([model.timing for model in models if model.timing])
    return _rows(cells, models) + [row for row in timed if row[0] in ("p50", "p95", "peak memory")]


def contract_rows(contracts: Sequence[Contract]) -> list[Row]:
    cells: dict[str, Callable[[Contract], str | None]] = {
        "size": _size,
        "patch": lambda each: each.patch and str(each.patch),
        "grid": lambda each: each.grid and f"{each.grid.rows} rows x {each.grid.columns} columns",
        "tokens": lambda each: each.grid and f"{each.grid.cells + each.prefix.count:,}",
        "positions": lambda each: (
            each.positions + f", resized as {each.convention} does" * bool(each.convention)
        ),
        "crop": lambda each: f"{each.crop}, {each.resample}",
        "channels": lambda each: f"{each.channels}, {each.channel_order}",
        "mean": lambda each: ", ".join(f"{value:.3g}" for value in each.mean),
        "std": lambda each: ", ".join(f"{value:.3g}" for value in each.std),
        "classes": lambda each: shorten(f"{len(each.labels)}: {', '.join(each.labels)}", 120),
        "labels an image": lambda each: "several" if each.task == MULTILABEL else None,
        "thresholds": _thresholds,
    }
    return _rows(cells, contracts)


def _thresholds(contract: Contract) -> str | None:
    thresholds = task_of(contract).decision.thresholds(contract)
    return ", ".join(f"{name} {low:.3g}" for name, low in thresholds.items()) or None


def timing_rows(timings: Sequence[Timing]) -> list[Row]:
    cells: dict[str, Callable[[Timing], str | None]] = {
        "engine": lambda each: each.engine,
        "p50": lambda each: milliseconds(each.p50_ms),
        "p95": lambda each: milliseconds(each.p95_ms),
        "p99": lambda each: milliseconds(each.p99_ms),
        "decode": lambda each: milliseconds(each.decode_ms),
        "resize": lambda each: milliseconds(each.resize_ms),
        "model": lambda each: milliseconds(each.model_ms),
        "throughput": lambda each: f"{each.images_per_second:.1f} images/s",
        "peak memory": lambda each: (
            f"{each.peak_memory_bytes / 1e6:.0f} MB" if each.peak_memory_bytes else None
        ),
        "first run": lambda each: milliseconds(each.first_run_ms),
        "timed runs": lambda each: str(each.runs),
    }
    return _rows(cells, timings)


def sight_rows(models: Sequence[Measured]) -> list[Row]:
    def cut_off(model: Measured) -> str | None:
        if model.contract.crop == "locate":
            return "all but the located region"
        return f"{model.sight.cut_off:.0%} of the frame" if model.sight else None

    def under_patch(model: Measured) -> str | None:
        seen = model.sight
        if not (seen and seen.defects and model.contract.patch):
            return None
        return f"{seen.defects_under_patch} of {seen.defects}"

    return _rows(
        {"the crop cuts off": cut_off, "defects smaller than a patch": under_patch}, models
    )


def slice_rows(models: Sequence[Measured], most: int) -> list[Row]:
    """The first model's slices, with every model's score on each."""
    scores = [{part.name: part.score for part in model.evaluation.slices} for model in models]
    return [
        (
            part.name,
            *(f"{each[part.name].value:.1f}" if part.name in each else "-" for each in scores),
        )
        for part in weakest(models[0].evaluation.slices, most)
    ]


def milliseconds(value: float | None) -> str | None:
    return None if value is None else f"{value:.1f} ms"


def weakest(parts: Sequence[PartScore], most: int) -> list[PartScore]:
    """Up to `most` of the parts, in their own order: those whose scores are surest to be low."""
    ranked = sorted(range(len(parts)), key=lambda at: (parts[at].score.high, parts[at].score.value))
    return [parts[at] for at in sorted(ranked[:most])]


class Matrix(NamedTuple):
    answers: list[str]
    rows: dict[str, list[int]]
    """For each true class, how many of its images got each answer."""


def confusion_matrix(evaluation: Evaluation) -> Matrix | None:
    """None where there are too many classes to read one."""
    truths = [part.value for part in evaluation.classes]
    answers = list(dict.fromkeys(truths + [cell.predicted for cell in evaluation.confusion]))
    if len(answers) > _MOST_MATRIX_CLASSES:
        return None
    counts = {(cell.truth, cell.predicted): cell.images for cell in evaluation.confusion}
    rows = {truth: [counts.get((truth, answer), 0) for answer in answers] for truth in truths}
    return Matrix(answers, rows)


def label_errors(model: Measured, most: int) -> list[Row]:
    """For the labels with most errors: images found, missed, wrongly given it and unfamiliar."""
    counts = Counter({(c.truth, c.predicted): c.images for c in model.evaluation.confusion})
    rows = [
        (
            label,
            counts[label, label],
            counts[label, absent(label)],
            counts[absent(label), label],
            counts[label, UNFAMILIAR] + counts[absent(label), UNFAMILIAR],
        )
        for label in model.contract.labels
        if label != model.contract.normal
    ]
    rows.sort(key=lambda row: -row[2] - row[3])
    return [tuple(map(str, row)) for row in rows[:most]]


def commonest_errors(evaluation: Evaluation) -> list[Row]:
    errors = [cell for cell in evaluation.confusion if cell.truth != cell.predicted]
    errors.sort(key=lambda cell: -cell.images)
    return [
        (cell.truth, cell.predicted, str(cell.images)) for cell in errors[:_MOST_MATRIX_CLASSES]
    ]


def _size(contract: Contract) -> str:
    return contract.reading if contract.windows else contract.size.spelled()


def _rows(cells: Mapping[str, Callable[[T], str | None]], subjects: Sequence[T]) -> list[Row]:
    """A row for each of `cells` that has a value for any subject."""
    rows = {name: [cell(subject) for subject in subjects] for name, cell in cells.items()}
    return [(name, *(each or "-" for each in row)) for name, row in rows.items() if any(row)]
