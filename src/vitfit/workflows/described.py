"""Lists of names and numbers as people give them, and what they say of bare weights."""

import csv
import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypedDict

from vitfit.bundle import Bundle
from vitfit.errors import InputError
from vitfit.geometry import SizeLike, parse_size
from vitfit.options import Option
from vitfit.workflows.checks import check_model

if TYPE_CHECKING:
    from vitfit.models.bare_weights import Description
    from vitfit.models.model import Model

Names = str | Path | Sequence[str]
"""A list; or "a,b", with quotes around a name that has a comma; or a .txt file, a name a line."""
Numbers = str | float | Sequence[float]


def _bare(help: str, metavar: str) -> Option:
    return Option(help, metavar, typed=str, panel="Bare weights")


class BareWeights(TypedDict, total=False):
    """What a weights file with no config does not say of itself."""

    arch: Annotated[
        str | None,
        _bare(
            "The model's name in timm or torchvision, or a Hugging Face id with its config.", "NAME"
        ),
    ]
    from_size: Annotated[SizeLike | None, _bare("The size that the weights were made for.", "HxW")]
    mean: Annotated[Numbers | None, _bare("Subtracted from pixels of 0 to 1.", "R,G,B")]
    std: Annotated[Numbers | None, _bare("Divides them afterwards.", "R,G,B")]
    from_labels: Annotated[Names | None, _bare("The head's classes, in its order.", "A,B|FILE.txt")]


def load_described(model: str | Path | Bundle, described: BareWeights) -> "Model":
    check_model(model)
    description = description_of(described)
    from vitfit.models.loading import load_model

    loaded = load_model(model, description)
    if description.other_than(loaded.contract):
        raise InputError(
            f"{getattr(model, 'path', model)} states its own normalisation: leave out --mean and "
            "--std, or give them to vitfit transfer, which folds them into the weights"
        )
    return loaded


def description_of(given: BareWeights) -> "Description":
    size, mean, std, labels = given["from_size"], given["mean"], given["std"], given["from_labels"]
    stated = (
        None if size is None else parse_size(size),
        None if mean is None else _numbers(mean, "--mean"),
        None if std is None else _numbers(std, "--std"),
        None if labels is None else class_names(labels, "--from-labels"),
    )
    from vitfit.models.bare_weights import Description  # Last, since it brings torch.

    return Description(given["arch"], *stated)


def class_names(given: Names, flag: str) -> list[str]:
    if isinstance(given, Path) or (isinstance(given, str) and given.lower().endswith(".txt")):
        try:
            names = Path(given).read_text(encoding="utf-8-sig").strip().splitlines()
        except (OSError, UnicodeError) as error:
            raise InputError(f"{flag}: {given} is not a readable UTF-8 text file") from error
    elif isinstance(given, str):
        names = next(csv.reader([given.replace("\n", ",")], skipinitialspace=True))
    else:
        names = list(given)
    names = [name.strip() for name in names]
    if not names or not all(names):
        raise InputError(f"{flag} has an empty name: write them as A,B,C")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{flag} names {repeated[0]!r} twice: give each class once")
    return names


def _numbers(given: Numbers, flag: str) -> list[float]:
    words = given.strip("[]() ").replace(",", " ").split() if isinstance(given, str) else given
    try:
        values = [float(word) for word in (words if isinstance(words, Sequence) else [words])]
    except ValueError:
        values = []
    if not values or not all(map(math.isfinite, values)):
        raise InputError(f"{flag} {given} is not a list of numbers, such as 0.5,0.5,0.5")
    if flag == "--std" and min(values) <= 0:
        raise InputError(f"--std {given} must be above zero")
    if max(values) > 2:
        raise InputError(f"{flag} is for pixels from 0 to 1, not to 255: divide {given} by 255")
    return values
