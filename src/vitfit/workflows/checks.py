"""Refusals that only spare the wait for torch. What they cannot see is left to the work itself."""

from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from vitfit.errors import InputError
from vitfit.geometry import SizeLike, grid_of, parse_size
from vitfit.models.source import check_source


def check_model(model: object, size: SizeLike | None = None, patch: SizeLike | None = None) -> None:
    """Refuse a name that leads to no model, and a size that its patch does not divide."""
    if not isinstance(model, str | Path) or not find_spec("torch"):
        return
    check_source(model)
    if size in (None, "auto"):
        return
    size = parse_size(size)
    if patch is None:
        from vitfit.workflows.model_shape import read_shape

        with suppress(InputError):
            patch = read_shape(model, download=False).patch
    if patch is not None:
        grid_of(size, parse_size(patch))


def check_any_exists(paths: Sequence[str | Path]) -> None:
    if paths and not any(Path(path).exists() for path in paths):
        raise InputError(f"{paths[0]}: no such file or folder: check the path")
