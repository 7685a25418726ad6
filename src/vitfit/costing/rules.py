"""Each multimodal model's counting rule, kept as data with its source and date."""

import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import date
from difflib import get_close_matches
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeVar, get_args

from vitfit.costing import hosted_schemes, open_schemes
from vitfit.costing.schemes import Fixed, Scheme, Tiles
from vitfit.errors import InputError

T = TypeVar("T")
Detail = Literal["low", "high", "original"]
DETAILS: tuple[Detail, ...] = get_args(Detail)

SCHEMES: dict[str, type[Scheme]] = {
    "fixed": Fixed,
    "tiles": Tiles,
    "any-resolution": open_schemes.AnyResolution,
    "native-resolution": open_schemes.NativeResolution,
    "nearest-aspect": open_schemes.NearestAspect,
    "fixed-long-side": open_schemes.FixedLongSide,
    "patch-rows": open_schemes.PatchRows,
    "pan-and-scan": open_schemes.PanAndScan,
    "base-and-tiles": hosted_schemes.BaseAndTiles,
    "patch-budget": hosted_schemes.PatchBudget,
    "largest-fit": hosted_schemes.LargestFit,
    "crop-units": hosted_schemes.CropUnits,
}


@dataclass(frozen=True, kw_only=True)
class TokenRule:
    __pydantic_config__: ClassVar = {"extra": "forbid"}

    name: str
    schemes: Mapping[Detail, Scheme]
    source: str
    checked: date
    default: Detail = "high"
    aliases: tuple[str, ...] = ()
    approximate: bool = False
    note: str | None = None

    def __post_init__(self) -> None:
        if self.default not in self.schemes:
            raise InputError(f"it has no {self.default} = {{ scheme = ... }}, its default detail")

    def level(self, wanted: Detail | None) -> Detail:
        """The detail that applies. A model that lacks the wanted one reads images at high."""
        return next(
            level
            for level in (wanted or self.default, "high", self.default)
            if level in self.schemes
        )

    def with_tiles(self, **options: Any) -> "TokenRule":
        """The plain scheme with other numbers. Low detail has no tiles to resize."""
        untiled = options | {"tile": None}
        schemes = {
            level: replace(scheme, **(untiled if level == "low" else options))
            for level, scheme in self.schemes.items()
        }
        return replace(self, schemes=schemes)


def read_rules(overrides: Path | None = None) -> list[TokenRule]:
    """The built-in rules, and those of the user's file in place of any of the same name."""
    # The tests validate the built-in file, which spares every start the building of validators.
    rules = _read(Path(__file__).with_name("rules.toml"), lambda kind, fields: kind(**fields))
    return list((rules | _read(overrides, _validated) if overrides else rules).values())


def find_rule(rules: list[TokenRule], name: str) -> TokenRule:
    known = {alias.lower(): rule for rule in rules for alias in rule.aliases}
    known |= {rule.name.lower(): rule for rule in rules}
    if name.lower() not in known:
        near = get_close_matches(name.lower(), known) or [rule.name for rule in rules]
        raise InputError(
            f"no rule for {name!r}: try {', '.join(near)}, or add it with --rules FILE"
        )
    return known[name.lower()]


def _read(file: Path, build: Callable[[Any, dict[str, Any]], Any]) -> dict[str, TokenRule]:
    try:
        entries = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{file} cannot be read as UTF-8 TOML: {error}") from error
    rules = {}
    for name, entry in entries.items():
        try:
            if not isinstance(entry, dict) or not entry.keys() & DETAILS:
                raise InputError('it needs high = { scheme = ... }; quote a dotted name: ["a-1.5"]')
            schemes = {
                level: build(_scheme_of(entry[level]), entry.pop(level))
                for level in DETAILS
                if level in entry
            }
            rules[name] = build(TokenRule, {**entry, "name": name, "schemes": schemes})
        except InputError as error:
            raise InputError(f"{file}, rule {name}: {error}") from error
    return rules


def _scheme_of(table: object) -> type[Scheme]:
    """Take the scheme's name out of a detail's table, which leaves its numbers."""
    name = str(table.pop("scheme", None)) if isinstance(table, dict) else None
    if name not in SCHEMES:
        raise InputError(f"its scheme must be one of {', '.join(SCHEMES)}")
    return SCHEMES[name]


def _validated(kind: type[T], fields: dict[str, Any]) -> T:
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter(kind).validate_python(fields)
    except ValidationError as error:
        fault = error.errors()[0]
        words = [*map(str, fault["loc"][:1]), fault["msg"].removeprefix("Value error, ")]
        raise InputError(": ".join(words)) from error
