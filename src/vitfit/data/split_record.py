"""How a bundle's data was split, so that an image keeps its side in every later command."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from vitfit.bundle import Bundle
from vitfit.contract import Record
from vitfit.data.leaks.duplicates import TRAINED_ON, Fingerprints

SPLIT = "split.json"


class SplitRecord(Record):
    """Each part holds a digest of each of its files, and of each of its groups."""

    group: str | None = None
    """The column that named each object."""
    no_group: bool = False
    train: tuple[int, ...] = ()
    validation: tuple[int, ...] = ()
    test: tuple[int, ...] = ()
    """Only what vitfit held out. A test part that the user made is theirs to change."""

    def then(self, later: Self) -> Self:
        """Both records as one, under the later one's grouping."""
        parts = ("train", "validation", "test")
        return later.changed(
            **{part: sorted({*getattr(self, part), *getattr(later, part)}) for part in parts}
        )


@dataclass(frozen=True)
class DataHistory:
    """What one bundle remembers of the data that it was made from."""

    name: str
    seen: Fingerprints | None
    split: SplitRecord | None

    @classmethod
    def of(cls, bundle: Bundle) -> Self:
        files = bundle.manifest.checksums
        seen = Fingerprints.from_bytes(bundle.read(TRAINED_ON)) if TRAINED_ON in files else None
        if SPLIT in files:
            return cls(str(bundle.path), seen, SplitRecord.model_validate_json(bundle.read(SPLIT)))
        return cls(str(bundle.path), seen, _split_of_format_1(bundle, seen) if seen else None)


def digests(prints: Fingerprints) -> list[set[int]]:
    """For each image, the digests under which a record may know it: its file's and its group's."""
    pairs = zip(prints.records["digest"].tolist(), prints.object_digests().tolist(), strict=True)
    return [set(pair) - {0} for pair in pairs]


def all_digests(prints: Fingerprints) -> tuple[int, ...]:
    return tuple(sorted(set().union(*digests(prints))))


def joined_record(histories: Iterable[DataHistory]) -> SplitRecord:
    """The sides of all the histories, under the grouping of the first that has one."""
    record = SplitRecord()
    for split in filter(None, (history.split for history in histories)):
        record = split.then(record) if record.group or record.no_group else record.then(split)
    return record


def _split_of_format_1(bundle: Bundle, seen: Fingerprints) -> SplitRecord | None:
    """Format 1 lists a training's images, then its validation images, and counts the former."""
    recording = ("train", "pretrain", "optimize")
    steps = [step for step in bundle.manifest.history if step.action in recording]
    trainings = [step for step in steps if step.action == "train"]
    if bundle.manifest.format_version > 1 or not trainings or trainings != steps[:1]:
        return None
    count, indices = trainings[0].details.get("images"), list(range(len(seen)))
    if not isinstance(count, int):
        return None
    train, validation = (seen.subset(part) for part in (indices[:count], indices[count:]))
    return SplitRecord(train=all_digests(train), validation=all_digests(validation))
