"""What the gate asks of a model, from flags or a TOML file over what it remembers."""

import tomllib
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError

from vitfit import units
from vitfit.contract import Record
from vitfit.errors import InputError

POLICY = "policy.json"

_KEYS = ("margin", "max_latency", "max_memory", "min_recall", "slices")
_QUANTITIES: dict[str, tuple[str, Callable[[Any], float]]] = {
    "max_latency": ("max_latency_ms", units.milliseconds),
    "max_memory": ("max_memory_bytes", units.byte_count),
}


class Policy(Record):
    margin: Annotated[float, Field(ge=0, lt=100, strict=True)] = 2.0
    """The loss of balanced accuracy, in points, that is tolerated."""
    max_latency_ms: float | None = None
    max_memory_bytes: int | None = None
    min_recall: dict[str, Annotated[float, Field(ge=0, le=100, strict=True)]] = {}
    """In points, by class."""
    slices: tuple[str, ...] = ()

    def for_classes(self, classes: Collection[str]) -> "Policy":
        recalls = {name: least for name, least in self.min_recall.items() if name in classes}
        return self.changed(min_recall=recalls)

    def looser_than(self, earlier: "Policy") -> tuple[str, ...]:
        """A phrase for each demand of `earlier` that this policy relaxes or drops."""
        limits = {
            "margin, points": (earlier.margin, self.margin),
            "p95 latency, ms": (earlier.max_latency_ms, self.max_latency_ms),
            "peak memory, bytes": (earlier.max_memory_bytes, self.max_memory_bytes),
        }
        loosened = {
            name: (old, new)
            for name, (old, new) in limits.items()
            if old is not None and (new is None or new > old)
        }
        for name, least in earlier.min_recall.items():
            if self.min_recall.get(name, 0) < least:
                loosened[f"recall of {name}, points"] = (least, self.min_recall.get(name))
        return tuple(
            f"{name}: from {old:g} to {'no limit' if new is None else format(new, 'g')}"
            for name, (old, new) in loosened.items()
        )

    def over(self, earlier: "Policy") -> "Policy":
        """What this policy was given, and all else of `earlier`. A recall of zero is dropped."""
        given = {name: getattr(self, name) for name in self.model_fields_set}
        recalls = earlier.min_recall | self.min_recall
        given["min_recall"] = {name: least for name, least in recalls.items() if least}
        given["slices"] = tuple(dict.fromkeys(earlier.slices + self.slices))
        return earlier.changed(**given)


def read_policy(
    file: str | Path | None = None, flags: Mapping[str, object] | None = None
) -> Policy:
    """What `file`, if any, sets. Each of `flags` that is not None takes its key's place."""
    settings = _read_settings(Path(file)) if file else {}
    settings |= {key: value for key, value in (flags or {}).items() if value is not None}
    for key, (field, read) in _QUANTITIES.items():
        if (given := settings.pop(key, None)) is not None:
            settings[field] = None if str(given).lower() == "none" else read(given)
    try:
        policy = Policy(**settings)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"]))
        raise InputError(f"{key} cannot be {fault['input']!r}: {fault['msg'].lower()}") from error
    # Nobody asks for a recall of one point or less, so such a number is a share.
    recalls = {name: 100 * low if low <= 1 else low for name, low in policy.min_recall.items()}
    return policy.model_copy(update={"min_recall": recalls})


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
