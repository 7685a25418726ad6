"""`vitfit release promote | rollback | list`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

from vitfit.cli import options
from vitfit.cli.output import print_json, print_line, print_table, printable

if TYPE_CHECKING:
    from vitfit.release.registry import Release

release = Typer(help="Promote a bundle to live, roll back, or list versions.", no_args_is_help=True)

_GROUNDS = {"first": "first release", "verdict": "passed the gate", "forced": "forced"}


@release.command()
def promote(
    model: Annotated[Path, Argument(metavar="MODEL", help="A bundle.")],
    registry: options.Registry = Path("registry"),
    force: Annotated[
        str | None, Option(metavar="REASON", help="Go without a passing verdict, and record why.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Copy a bundle into the registry and make it live."""
    from vitfit.release.promotion import promote

    _print_live(promote(model, registry=registry, force=force), json)


@release.command()
def rollback(
    registry: options.Registry = Path("registry"),
    steps: Annotated[int | None, Option(metavar="N", help="Undo N promotions, not one.")] = None,
    to: Annotated[int | None, Option(metavar="VERSION", help="Go to this version.")] = None,
    json: options.Json = False,
) -> None:
    """Make an earlier version live again."""
    from vitfit.release.promotion import rollback

    _print_live(rollback(registry=registry, steps=steps, to=to), json)


@release.command("list")
def list_versions(
    registry: options.Registry = Path("registry"), json: options.Json = False
) -> None:
    """Show every version, oldest first, and when each went live."""
    from vitfit.release import promotion as command
    from vitfit.release.registry import registry_damage

    versions, faults = command.list(registry=registry), registry_damage(registry)
    damage = {each.version: each.damage() if faults else None for each in versions}
    if json:
        print_json([{**vars(each), "damage": damage[each.version]} for each in versions])
    elif not versions:
        print_line(f"Nothing has been released into {registry}.")
    else:
        print_table(
            ("version", "", "digest", "from", "grounds"),
            [
                (
                    each.version,
                    " ".join(["live"] * each.live + ["damaged"] * bool(damage[each.version])),
                    each.digest[:12],
                    each.source,
                    _grounds(each),
                )
                for each in versions
            ],
        )
        print_line()
        history = sorted(
            (event.number, event.at, event.action, each.version)
            for each in versions
            for event in each.events
        )
        print_table(("when", "action", "to version"), [row[1:] for row in history])
    for fault in faults:
        print("damaged:", printable(fault), file=sys.stderr)
    if faults and not any(each.live and not damage[each.version] for each in versions):
        raise Exit(3)


def _print_live(live: "Release", json: bool) -> None:
    if json:
        print_json(live)
    else:
        print_line(f"Version {live.version} is live ({_grounds(live)}): {live.path}")


def _grounds(version: "Release") -> str:
    return _GROUNDS[version.grounds] + (f": {version.reason}" if version.reason else "")
