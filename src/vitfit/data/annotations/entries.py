"""What every reader of annotation files gives, and the help that they share."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from vitfit.data.annotations.shapes import Annotation, Fault
from vitfit.data.part_columns import PARTS, Part
from vitfit.errors import InputError
from vitfit.geometry import Size

_CONTENT = (
    r"(?:jpeg|png)?images?|imgs?|photos?|pictures?|labels?|annotations?|instances|masks?|data|set"
)
CONTENT_FOLDER = re.compile(_CONTENT, re.IGNORECASE)
"""A name that says what kind of file a folder holds, and so is no class."""
_PART = re.compile(
    rf"(?:(?:{_CONTENT})[ _-]?)?({'|'.join(PARTS)})[ _-]?(?:\d*|{_CONTENT})", re.IGNORECASE
)
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, SyntaxError, RecursionError)
"""What parsing raises for a file whose content is not as its format says."""


class Entry(NamedTuple):
    """What one file says about one image."""

    file: Path
    annotations: tuple[Annotation, ...]
    image: str | None = None
    """As the file names it. None if the image is the file's namesake."""


def part_in(names: Iterable[str]) -> Part | None:
    """The part that the first of such names as train2017 and Validation_Images stands for."""
    found = next(filter(None, map(_PART.fullmatch, names)), None)
    return PARTS[found[1].lower()] if found else None


def attempt(
    source: object, form: str, read: Callable[..., Iterable[Annotation]], *arguments: object
) -> tuple[Annotation, ...]:
    """What `read` gives, or a fault that says that `source` is not `form`."""
    try:
        return tuple(read(*arguments))
    except InputError as error:
        return (Fault(str(error)),)
    except (*MALFORMED, OSError) as error:
        return (Fault(malformed(source, form, error)),)


def malformed(source: object, form: str, error: Exception) -> str:
    cause = f"no {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
    return f"{source} is not {form} ({cause}): mend it, or export it again"


def stated_size(height: str | float | None, width: str | float | None) -> Size | None:
    """Some tools write zero for a size that they do not know."""
    size = Size(int(float(height or 0)), int(float(width or 0)))
    return size if min(size) > 0 else None


def lines_of(file: Path) -> list[str]:
    try:
        return [line.strip() for line in file.read_text("utf-8-sig").splitlines()]
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text: save it so") from None
