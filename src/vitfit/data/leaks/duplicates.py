"""Identical files, altered copies and frames of one burst, within a set or between two."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from scipy.cluster.hierarchy import DisjointSet

from vitfit.data.leaks.fingerprints import TRAINED_ON, Fingerprints
from vitfit.data.leaks.matching import Gallery

__all__ = ["TRAINED_ON", "Fingerprints", "Leak", "find_copies", "find_leaks"]


@dataclass(frozen=True)
class Leak:
    tested: str
    seen: str
    kind: Literal["identical", "copy", "group"]

    def __str__(self) -> str:
        relation = {
            "identical": "is identical to",
            "copy": "is nearly identical to",
            "group": "has the same --group value as",
        }[self.kind]
        return f"{self.tested} {relation} {self.seen}"


def find_leaks(seen: Fingerprints, tested: Fingerprints) -> list[Leak]:
    """One leak for each tested image that is a seen image, a copy, or of the same object."""
    files = _first_places(seen.records["digest"].tolist())
    digests = tested.records["digest"].tolist()
    asked = [index for index in tested.pictured if digests[index] not in files]
    matches = seen.gallery.matches(tested.records, asked) if asked and seen.pictured else ()
    copies = {digests[index]: match.images[0] for index, match in matches}
    objects = _first_places(seen.object_digests().tolist())
    leaks = []
    for name, digest, shown in zip(
        tested.names, digests, tested.object_digests().tolist(), strict=True
    ):
        if digest in files:
            leaks.append(Leak(name, seen.names[files[digest]], "identical"))
        elif digest in copies:
            leaks.append(Leak(name, seen.names[copies[digest]], "copy"))
        elif shown and shown in objects:
            leaks.append(Leak(name, seen.names[objects[shown]], "group"))
    return leaks


def find_copies(prints: Fingerprints) -> Iterator[tuple[int, int]]:
    """Pairs that between them link every image with its copies, or with their `--group`."""
    digests = prints.records["digest"].tolist()
    files = _first_places(digests)
    yield from ((files[each], at) for at, each in enumerate(digests) if files[each] != at)
    if len(asked := prints.pictured) < 2:
        return
    gallery, linked = Gallery(prints.records, asked), DisjointSet(asked)
    objects = prints.object_digests().tolist()

    def joined(first: int, second: int) -> bool:
        return objects[first] == objects[second] != 0 or bool(linked.connected(first, second))

    while asked:
        grown = []
        for index, match in gallery.matches(prints.records, asked, joined):
            pairs = [(index, other) for other in match.images if linked.merge(index, other)]
            grown += [index] if pairs and match.family else []
            yield from pairs
        # A long burst can fall into knots whose frames find only each other. One frame of each
        # knot then stands for it, until no more join.
        if asked := sorted({linked[index] for index in grown}):
            gallery.index.keep(sorted({linked[index] for index in linked}))


def _first_places(values: list[int]) -> dict[int, int]:
    return {value: index for index, value in reversed(list(enumerate(values)))}
