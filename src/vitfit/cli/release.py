"""What `vitfit release` prints."""

import sys
from pathlib import Path

from typer import Exit

from vitfit.cli.output import print_json, print_line, print_table, printable
from vitfit.release.registry import Release, registry_damage

_GROUNDS = {"first": "first release", "verdict": "passed the gate", "forced": "forced"}


def _promoted(live: Release) -> None:
    """Copy a bundle into the registry and make it live."""
    print_line(f"Version {live.version} is live ({_grounds(live)}): {live.path}")


def _rolled_back(live: Release) -> None:
    """Make an earlier version live again."""
    _promoted(live)


def _listed(versions: list[Release], registry: Path, json: bool) -> None:
    """Show every version, oldest first, and when each went live."""
    faults = registry_damage(registry)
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


def _grounds(version: Release) -> str:
    return _GROUNDS[version.grounds] + (f": {version.reason}" if version.reason else "")


SUBCOMMANDS = {"promote": _promoted, "rollback": _rolled_back, "list": _listed}
