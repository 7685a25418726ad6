"""Models on test data: the steps that `eval` and `gate` share."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from vitfit.bundle import checksum
from vitfit.data.attributes import slice_columns
from vitfit.data.dataset import Dataset, check_one_label_each, dataset_of, read_dataset
from vitfit.data.layouts import read_parts
from vitfit.data.leaks.duplicates import Leak, find_copies, find_leaks
from vitfit.data.partition import join_groups
from vitfit.data.split_record import DataHistory, joined_record
from vitfit.data.splits import held_out_part
from vitfit.data.survey import survey
from vitfit.errors import InputError
from vitfit.evaluation.accuracy import Evaluation, evaluate
from vitfit.evaluation.compare import Comparison, compare
from vitfit.evaluation.latency import Timing
from vitfit.evaluation.scores import Scores, score
from vitfit.evaluation.slices import Columns
from vitfit.geometry import Size
from vitfit.report.records import Measured, as_text
from vitfit.workflows.loaded_model import LoadedModel, histories_of

_STRETCH = 4096


@dataclass(frozen=True)
class ScoredModel:
    """One model after its one pass over the test data."""

    loaded: LoadedModel
    scores: Scores
    evaluation: Evaluation
    leaks: tuple[Leak, ...]
    timing: Timing | None = None

    def measured(self) -> Measured:
        return Measured(
            name=self.loaded.name,
            contract=self.loaded.contract,
            evaluation=self.evaluation,
            timing=self.timing,
            merges_tokens=self.loaded.merges_tokens,
        )

    def warnings(self) -> Iterator[str]:
        """What a reader must know to take this model's figures rightly."""
        name, evaluation = self.loaded.name, self.evaluation
        if self.leaks:
            yield (
                f"{name} was trained on {len({leak.tested for leak in self.leaks})} of these "
                f"images or their objects, so its figures are too good: {self.leaks[0]}."
            )
        if unknown := evaluation.unknown_classes:
            yield (
                f"{name} does not know {_some(list(unknown))}: "
                f"{sum(unknown.values())} images are left out of its figures."
            )
        if untested := evaluation.untested_classes:
            count = len(untested)
            absent = _some(untested) if count <= 3 else f"{count} of its classes"
            yield f"{name} is not tested on {absent}, of which the data has no image."


@dataclass(frozen=True)
class EvaluationSet:
    """Test data whose files are known to be readable, with its slices and each model's leaks."""

    dataset: Dataset
    sizes: Sequence[Size]
    columns: Columns
    leaks: Mapping[LoadedModel, tuple[Leak, ...]]

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        slices: Sequence[str],
        loaded_models: Iterable[LoadedModel],
        *,
        join_copies: bool = False,
    ) -> Self:
        """Surveys a stretch at a time, as all of the fingerprints would outweigh all else.

        With `join_copies`, copies of one ungrouped image count as one object, not as more evidence.
        """
        seen = {each: prints for each in loaded_models if (prints := each.history.seen)}
        grouped_by = {each: _group_column(dataset, each.history) for each in seen}
        groups, file_digests = list(dataset.groups), []
        leaks: dict[LoadedModel, tuple[Leak, ...]] = dict.fromkeys(seen, ())
        stretches = []
        for start in range(0, len(dataset), _STRETCH):
            stretch = slice(start, start + _STRETCH)
            try:
                surveyed = survey(dataset.paths[stretch])
            except InputError:
                if len(dataset) > _STRETCH:
                    survey(dataset.paths)  # Raises with every unreadable file in one list.
                raise
            for loaded, prints in seen.items():
                column, names = grouped_by[loaded]
                tested = surveyed.fingerprints.grouped(column, names[stretch])
                leaks[loaded] += recordable(find_leaks(prints, tested))
            if join_copies and dataset.group_column is None:
                groups[stretch] = join_groups(groups[stretch], find_copies(surveyed.fingerprints))
            file_digests.append(surveyed.fingerprints.records["digest"].copy())
            stretches.append(replace(surveyed, fingerprints=surveyed.fingerprints.subset([])))
        whole = replace(
            stretches[0],
            sizes=[size for each in stretches for size in each.sizes],
            cameras=[camera for each in stretches for camera in each.cameras],
            brightness=np.concatenate([each.brightness for each in stretches]),
            bands=max(each.bands for each in stretches),
        )
        columns = slice_columns(dataset, whole, slices)
        if join_copies:
            check_one_label_each([dataset], [np.concatenate(file_digests)])
            dataset = replace(dataset, groups=tuple(groups))
        return cls(dataset, whole.sizes, columns, leaks)

    @property
    def name(self) -> str:
        return as_text(self.dataset.source)

    def score(self, loaded: LoadedModel) -> ScoredModel:
        scores = score(loaded.pipeline, self.dataset)
        evaluation = evaluate(loaded.name, scores, self.dataset, self.columns)
        return ScoredModel(loaded, scores, evaluation, self.leaks.get(loaded, ()))

    def compare(
        self, candidate: ScoredModel, baseline: ScoredModel, margin: float = 0.0
    ) -> Comparison:
        groups = self.dataset.groups
        return compare(candidate.scores, baseline.scores, groups, self.columns, margin=margin)

    def checksum(self) -> str:
        """Of each image's bytes, label, group and slices, wherever the files lie."""
        dataset, digest = self.dataset, hashlib.sha256(json.dumps(list(self.columns)).encode())
        rows = zip(dataset.labels, dataset.groups, *self.columns.values(), strict=True)
        for path, row in zip(dataset.paths, rows, strict=True):
            digest.update(json.dumps([checksum(path), *row]).encode())
        return digest.hexdigest()


def read_test_data(
    data: str | Path,
    models: Sequence[object],
    *,
    group: str | None,
    no_group: bool,
    marks: str | Path | None,
    held_out: bool,
) -> Dataset:
    """Grouped as the first of `models` remembers. `held_out` takes only that model's test part."""
    histories = histories_of(*models)
    options: dict[str, Any] = {
        "group": group,
        "no_group": no_group,
        "earlier": joined_record(histories),
    }
    if not held_out:
        return read_dataset(data, marks=marks, **options)
    if not histories:
        raise InputError("--held-out needs a bundle from vitfit fit, which remembers its test part")
    parts = read_parts(Path(data), marks)
    return held_out_part(
        dataset_of(parts.get("train") or next(iter(parts.values())), **options), histories[0]
    )


def unchecked_group(dataset: Dataset, history: DataHistory) -> str | None:
    """The column that a bundle's training grouped by, if `dataset` cannot be checked against it."""
    if history.seen is None or not history.seen.object_digests().any():
        return None
    if column := history.split and history.split.group:
        return None if column in dataset.columns else f"the column {column!r}"
    return None if dataset.group_column else "a column"


def _group_column(dataset: Dataset, history: DataHistory) -> tuple[str | None, Sequence[str]]:
    """The column, and each image's value in it, by which training's objects can be recognised."""
    assert history.seen is not None, "only a model with a record is checked"
    column, objects = history.split.group if history.split else None, history.seen.object_digests()
    if column and column in dataset.columns:
        return column, dataset.columns[column]
    # Format 1 does not name its column, and a later training may have used another.
    for name, values in dataset.columns.items():
        distinct = list(set(values))
        if np.isin(history.seen.grouped(name, distinct).object_digests(), objects).any():
            return name, values
    return (column if dataset.group_column else None), dataset.groups


def recordable(leaks: Iterable[Leak]) -> tuple[Leak, ...]:
    return tuple(
        replace(leak, tested=as_text(leak.tested), seen=as_text(leak.seen)) for leak in leaks
    )


def _some(classes: Sequence[str], shown: int = 3) -> str:
    more = f" or {len(classes) - shown} more" if len(classes) > shown else ""
    return f"the class {', '.join(map(repr, classes[:shown]))}{more}"
