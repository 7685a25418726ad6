"""Output folders that hold a file or several for each input image."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pydantic_core import to_jsonable_python

from vitfit import staging


def check_folder(folder: Path, index: str, inputs: staging.Inputs, *, overwrite: bool) -> None:
    """Reserve a destination, unless its replacement would lose an input or a file of the user's."""
    staging.reserve(folder, overwrite=overwrite, marker=index, inputs=inputs)


@contextmanager
def indexed_folder(
    folder: Path, index: str, records: Sequence[object], *, overwrite: bool
) -> Iterator[Path]:
    """Yield a staged folder. What `records` holds by the end is written to the file `index`."""
    with staging.staged(folder, overwrite=overwrite, marker=index) as work:
        yield work
        (work / index).write_text(json.dumps(to_jsonable_python(records), indent=1))


def output_stems(paths: Sequence[Path]) -> list[Path]:
    """A different name for each image: its place below the inputs' common folder, less suffix.

    Where a.jpg and a.png, or A.jpg on a disk that ignores case, would meet, the later is a-2.
    """
    places = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 (keep links' names)
    root = os.path.commonpath([place.parent for place in places])
    stems, taken = [], set[str]()
    for place in places:
        stem = plain = place.relative_to(root).with_suffix("")
        repeat = 1
        while str(stem).casefold() in taken:
            repeat += 1
            stem = Path(f"{plain}-{repeat}")
        taken.add(str(stem).casefold())
        stems.append(stem)
    return stems
