"""A report as files: one page that needs nothing else, and the same figures as JSON."""

import base64
from contextlib import ExitStack
from pathlib import Path

import jinja2

from vitfit import units
from vitfit.bundle import REPORTS, is_bundle
from vitfit.errors import InputError
from vitfit.report import findings, plots, tables
from vitfit.report.records import Picture, Report
from vitfit.staging import reserve, staged

_LONGEST_TEXT = 2000


def write_report(folder: Path, report: Report) -> None:
    """Write report.html and report.json into a staged folder."""
    for name, text in _files(report).items():
        (folder / name).write_text(text, encoding="utf-8")


def check_report_folder(folder: str | Path, *, overwrite: bool) -> None:
    """Refuse, before any long work, a folder that `publish_report` would refuse."""
    if is_bundle(folder):
        raise InputError(f"{folder} is a bundle, which keeps its own report: name another folder")
    for name in REPORTS:
        reserve(Path(folder, name), overwrite=overwrite)


def publish_report(folder: str | Path, report: Report, *, overwrite: bool) -> None:
    """Put the two files in a folder of the user's, and touch nothing else there."""

    def publish(name: str, text: str) -> None:
        with staged(Path(folder, name), overwrite=overwrite) as path:
            path.write_text(text, encoding="utf-8")

    with ExitStack() as each:  # Each is written even if the other is refused.
        for name, text in _files(report).items():
            each.callback(publish, name, text)


def _files(report: Report) -> dict[str, str]:
    return dict(zip(REPORTS, (_page(report), report.model_dump_json(indent=1)), strict=True))


def _page(report: Report) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_clipped,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"findings": findings, "plots": plots, "tables": tables}
    environment.filters |= {"base64": _base64, "duration": units.spell_seconds, "spec": format}
    return environment.get_template("report.html").render(report=report)


def _clipped(value: object) -> object:
    """Rows and pictures are limited in number, so with this the page is limited in size."""
    too_long = type(value) is str and len(value) > _LONGEST_TEXT
    return f"{value!s:.{_LONGEST_TEXT}}..." if too_long else value


def _base64(picture: Picture) -> str:
    return base64.b64encode(picture.jpeg).decode()
