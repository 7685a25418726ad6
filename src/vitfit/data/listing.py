"""Images that may or may not come with labels, columns and groups."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from vitfit.data.dataset import Dataset, listed
from vitfit.data.groups import group_key, object_column
from vitfit.data.layouts import TABLE_SUFFIXES, read_checked_table, table_in
from vitfit.data.masks import without_masks
from vitfit.data.tables import tidy
from vitfit.errors import InputError
from vitfit.images.files import find_images
from vitfit.progress import log

Places = str | Path | Iterable[str | Path]


def list_images(
    places: Places, classes: Collection[str], *, group: str | None, no_group: bool
) -> Dataset:
    """Files and folders, or one table. An image that has no label gets an empty one.

    Folders are labels only if all are named after `classes`. Nothing is split here, so a column
    that looks like an object's id is taken as the group without asking.
    """
    paths = list(map(Path, [places] if isinstance(places, str | Path) else places))
    tables = [table for path in paths if (table := _table_at(path))]
    if tables and len(paths) > 1:
        raise InputError(f"{tables[0]} is a table: give it alone, or list the other images in it")
    if tables:
        return _from_table(tables[0], group=group, no_group=no_group)
    files = [file for path in paths for file in _images_at(path)] or find_images(paths)
    if group is not None:
        raise InputError(f"{paths[0]} has no column {group!r} for --group: list it in a table")
    folders = tuple(tidy(file.parent.name) for file in files)
    labels = folders if set(folders) <= set(classes) else ("",) * len(files)
    return Dataset(paths[0], files, labels, _each_its_own(files), {})


def _images_at(path: Path) -> list[Path]:
    files = find_images(path)
    if not path.is_dir():
        return files
    names, _ = without_masks(path, [file.relative_to(path).as_posix() for file in files])
    return [path / name for name in names]


def _table_at(path: Path) -> Path | None:
    if path.is_dir():
        return table_in(path)
    return path if path.suffix.lower() in TABLE_SUFFIXES and path.exists() else None


def _from_table(file: Path, *, group: str | None, no_group: bool) -> Dataset:
    table = read_checked_table(file, need_labels=False)
    if group is None and not no_group and (group := object_column(table)):
        log.info("%s: taking column %r as the group (--no-group if it is none)", file, group)
    images = listed(table, group=group, no_group=no_group)
    groups = tuple(map(group_key, images.groups)) if group else _each_its_own(images.paths)
    return replace(images, groups=groups)


def _each_its_own(files: Iterable[Path]) -> tuple[str, ...]:
    return tuple(str(file.absolute()) for file in files)
