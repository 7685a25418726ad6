"""What the gate asks of a model, from flags or a TOML file."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError

from vitfit import units
from vitfit.contract import Record
from vitfit.errors import InputError

_KEYS = ("margin", "max_latency", "max_memory", "min_recall", "slices")
_QUANTITIES = {"max_latency", "max_memory"}


class Policy(Record):
    margin: Annotated[float, Field(ge=0, lt=100, strict=True)] = 2.0
    """The loss of balanced accuracy, in points, that is tolerated."""
    max_latency_ms: float | None = None
    max_memory_bytes: int | None = None
    min_recall: dict[str, Annotated[float, Field(gt=0, le=100, strict=True)]] = {}
    """In points, by class."""
    slices: tuple[str, ...] = ()


def read_policy(
    file: str | Path | None = None, flags: Mapping[str, object] | None = None
) -> Policy:
    """The policy in `file`, if any. Each of `flags` that is not None takes its key's place."""
    settings = _read_settings(Path(file)) if file else {}
    settings |= {key: value for key, value in (flags or {}).items() if value is not None}
    if "max_latency" in settings:
        settings["max_latency_ms"] = units.milliseconds(settings.pop("max_latency"))
    if "max_memory" in settings:
        settings["max_memory_bytes"] = units.byte_count(settings.pop("max_memory"))
    try:
        policy = Policy(**settings)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"]))
        raise InputError(f"{key} cannot be {fault['input']!r}: {fault['msg'].lower()}") from error
    # Nobody asks for a recall of one point or less, so such a number is a share.
    recalls = {name: 100 * low if low <= 1 else low for name, low in policy.min_recall.items()}
    return policy.changed(min_recall=recalls)


def _read_settings(file: Path) -> dict[str, Any]:
    try:
        document = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {file} ({error.strerror}): check --policy") from error
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise InputError(f"{file} is not TOML in UTF-8: {error}") from error
    if not document:
        raise InputError(f"{file} sets nothing: write the policy in it, or leave out --policy")
    settings = {key.replace("-", "_"): value for key, value in document.items()}
    if unknown := sorted(settings.keys() - set(_KEYS)):
        raise InputError(f"{file} has the unknown key {unknown[0]!r}: use {', '.join(_KEYS)}")
    # A bare number has no unit, and as text it is refused for that.
    return settings | {key: str(settings[key]) for key in settings.keys() & _QUANTITIES}
