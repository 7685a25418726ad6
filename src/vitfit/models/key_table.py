"""Renaming tensors between timm's layout and another library's, in either direction."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from vitfit.models.architecture import Tensors


@dataclass(frozen=True)
class Renaming:
    """One tensor under two names, or several that are joined along their first axis.

    In a name, `#` stands for a number and `*` for the rest, such as "weight" or "bias". Names that
    are joined are separated by spaces.
    """

    ours: str
    theirs: str
    leading_axes: int = 0
    """How many axes of length one ours has in front and theirs lacks."""
    shares: tuple[int, ...] = ()
    """The proportions of our parts, where they are not equal."""


def within(ours: str, theirs: str, *rules: Renaming) -> tuple[Renaming, ...]:
    """The rules with a prefix on each side."""

    def prefixed(prefix: str, names: str) -> str:
        return " ".join(prefix + name for name in names.split())

    return tuple(
        Renaming(prefixed(ours, r.ours), prefixed(theirs, r.theirs), r.leading_axes, r.shares)
        for r in rules
    )


def to_timm(tensors: Mapping[str, Tensor], rules: Iterable[Renaming]) -> tuple[Tensors, Tensors]:
    """Return the tensors that the rules name, under timm's names, and the rest."""
    renamed: Tensors = {}
    rest = dict(tensors)
    for rule in rules:
        for joined, names in _taken(rest, rule.theirs, rule.ours):
            shares = rule.shares or (1,) * len(names)
            whole = joined[(None,) * rule.leading_axes]
            renamed.update(zip(names, _split(whole, shares), strict=True))
    return renamed, rest


def from_timm(tensors: Mapping[str, Tensor], rules: Iterable[Renaming]) -> tuple[Tensors, Tensors]:
    """Return the tensors that the rules name, under the other library's names, and the rest."""
    renamed: Tensors = {}
    rest = dict(tensors)
    for rule in rules:
        for joined, names in _taken(rest, rule.ours, rule.theirs):
            parts = _split(joined[(0,) * rule.leading_axes], (1,) * len(names))
            renamed.update({name: part.clone() for name, part in zip(names, parts, strict=True)})
    return renamed, rest


def _split(whole: Tensor, shares: tuple[int, ...]) -> tuple[Tensor, ...]:
    if len(shares) == 1:
        return (whole,)
    return tuple(whole.split([len(whole) * share // sum(shares) for share in shares]))


def _taken(tensors: Tensors, source: str, target: str) -> Iterator[tuple[Tensor, list[str]]]:
    """Remove each complete group that matches `source`; yield it joined, with its new names."""
    first = re.escape(source.split()[0])
    pattern = re.compile(first.replace(r"\#", r"(\d+)").replace(r"\*", r"(\w+)"))
    for match in filter(None, map(pattern.fullmatch, list(tensors))):
        old, new = (
            [re.sub("[#*]", "{}", name).format(*match.groups()) for name in names.split()]
            for names in (source, target)
        )
        if all(name in tensors for name in old):
            parts = [tensors.pop(name) for name in old]
            yield torch.cat(parts) if len(parts) > 1 else parts[0], new
