"""The test images that a report shows: fixed, broken, worst, and under a heat map."""

import time
from collections.abc import Sequence
from itertools import chain, islice, zip_longest

import numpy as np
from numpy.typing import NDArray

from vitfit.data.dataset import Dataset
from vitfit.data.defects import Defect
from vitfit.evaluation.scores import Scores
from vitfit.heatmap import heat_picture
from vitfit.pipeline import Pipeline
from vitfit.report.pictures import picture, thumbnail
from vitfit.report.records import Gallery, Picture

_SHOWN = 6
_HEAT_MAPS = 4
_HEAT_SIDE = 640
_HEAT_SECONDS = 3


def galleries(
    dataset: Dataset,
    defects: Sequence[Defect | None],
    pipeline: Pipeline,
    new: Scores,
    old: Scores | None,
) -> tuple[Gallery, ...]:
    """`pipeline` is the model that gave `new`. A gallery with nothing to show is left out."""

    def card(index: int) -> Picture:
        path = dataset.paths[index]
        return picture(thumbnail(path, defects[index]), path, *_answers(index, new, old))

    def heat(index: int) -> Picture:
        path = dataset.paths[index]
        image = heat_picture(pipeline, path, longest=_HEAT_SIDE)
        return picture(image, path, *_answers(index, new, None))

    def gallery(title: str, what: str, among: NDArray[np.bool_], *, varied: bool = True) -> Gallery:
        chosen = _varied(among, new, _SHOWN) if varied else _surest(among, new)[:_SHOWN]
        caption = f"{len(chosen)} of {among.sum()} {what}."
        if any(defects[index] for index in chosen):
            caption += " A defect that the data marks is shown close up."
        return Gallery(title=title, caption=caption, pictures=tuple(map(card, chosen)))

    wrong, found = new.known & ~new.correct, []
    if old:
        fixed, broken = new.correct & old.known & ~old.correct, wrong & old.correct
        found += [
            gallery("What the new model fixed", "that only the old model got wrong", fixed),
            gallery("What it broke", "that only the new model got wrong", broken),
        ]
    surest = "errors, the most confident first. Check these for wrong labels"
    found.append(gallery("The worst errors", surest, wrong, varied=False))

    marked = np.array([defect is not None for defect in defects])
    telling = new.correct & marked if (new.correct & marked).any() else new.correct
    chosen = [*_varied(telling, new, _HEAT_MAPS - bool(wrong.any())), *_surest(wrong, new)[:1]]
    shown = "of a defect" if pipeline.contract.normal else "for the model's answer"
    caption = f"Red marks the strongest evidence {shown}. What it never saw is dimmed."
    # Without a patch head each map takes dozens of runs, so a slow model gets fewer maps.
    deadline = time.monotonic() + _HEAT_SECONDS
    maps = tuple(heat(index) for index in chosen if time.monotonic() < deadline)
    found.append(Gallery(title="Where it looked", caption=caption, pictures=maps, large=True))
    return tuple(each for each in found if each.pictures)


def _surest(among: NDArray[np.bool_], scores: Scores) -> list[int]:
    indices = np.flatnonzero(among)
    return [int(index) for index in indices[np.argsort(-scores.confidence[indices], kind="stable")]]


def _varied(among: NDArray[np.bool_], scores: Scores, count: int) -> list[int]:
    """The surest of each class in turn."""
    by_class: dict[int, list[int]] = {}
    for index in _surest(among, scores):
        by_class.setdefault(scores.truth[index], []).append(index)
    turns = chain.from_iterable(zip_longest(*by_class.values()))
    return list(islice((index for index in turns if index is not None), count))


def _answers(index: int, new: Scores, old: Scores | None) -> list[str]:
    answering = {"old": old, "new": new} if old else {"answer": new}
    return [new.labels[new.truth[index]]] + [
        f"{who}: {scores.answers[scores.predicted[index]]} {scores.confidence[index]:.0%}"
        for who, scores in answering.items()
    ]
