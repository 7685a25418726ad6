"""Promote a bundle, roll back, and list what has been released."""

import builtins
import re
from pathlib import Path
from typing import Annotated

from vitfit import options
from vitfit.bundle import Bundle, check_can_predict, open_bundle
from vitfit.errors import InputError
from vitfit.options import Argument, Option
from vitfit.release.registry import (
    DEFAULT_REGISTRY,
    Grounds,
    Release,
    add_release,
    list_releases,
    live_release,
    roll_back,
)
from vitfit.release.verdicts import own_verdicts, remembered_policy
from vitfit.runtime import runtime_for

__all__ = ["list", "promote", "rollback"]


@options.command
def promote(
    model: Annotated[str | Path, Argument("A bundle.", "MODEL")],
    *,
    registry: options.Registry = DEFAULT_REGISTRY,
    force: Annotated[
        str | None, Option("Go without a passing verdict, and record why.", "REASON")
    ] = None,
) -> Release:
    """Copy a bundle into the registry and make it live.

    It needs a passing verdict, against the live version if there is one, unless `force` gives
    a reason to go without. Nothing excuses a damaged bundle or an untrained head.
    """
    if force is not None and not (isinstance(force, str) and force.strip()):
        raise InputError("--force needs a reason, which the registry keeps")
    if force and re.search(r"[\ud800-\udfff]", force):
        raise InputError("the reason for --force is not UTF-8: type it again, in ASCII if need be")
    bundle = open_bundle(model)
    check_can_predict(model, bundle.manifest.head, bundle.manifest.head_trained)

    def admit(live: Release | None) -> Grounds:
        if force:
            return "forced"
        if cause := _objection(bundle, live):
            against = f" --against live --registry {registry}" if live else ""
            raise InputError(
                f"{bundle.path} {cause}: run vitfit gate {bundle.path}{against} --data DATA, or "
                "pass --force REASON"
            )
        return "verdict" if live else "first"

    reason = force
    if not force:
        live_release(registry)  # Only a forced promotion may go past a log that is in doubt.
        if changes := [change for verdict in own_verdicts(bundle) for change in verdict.loosened]:
            reason = f"its policy was loosened ({'; '.join(changes)})"
    return add_release(Path(registry), bundle, admit, reason=reason)


@options.command
def rollback(
    *,
    registry: options.Registry = DEFAULT_REGISTRY,
    steps: Annotated[int | None, Option("Undo N promotions, not one.", "N", least=1)] = None,
    to: Annotated[int | None, Option("Go to this version.", "VERSION")] = None,
) -> Release:
    """Undo the last `steps` promotions (one by default), or make version `to` live again."""
    if steps is not None and to is not None:
        raise InputError("--steps and --to both say how far to go back: give one of them")
    return roll_back(Path(registry), steps=steps or 1, to=to)


@options.command
def list(*, registry: options.Registry = DEFAULT_REGISTRY) -> builtins.list[Release]:
    """Every version, oldest first."""
    return list_releases(registry)


def _objection(bundle: Bundle, live: Release | None) -> str | None:
    """The latest verdicts on the served file decide, so an old pass cannot outvote a failure."""
    file = runtime_for(bundle).file
    verdicts = own_verdicts(bundle, file)
    if not verdicts:
        return f"has no verdict on {file}, the file that is served"
    if not verdicts[-1].passed:
        return f"did not pass its last gate ({verdicts[-1].outcome})"
    if live:
        verdicts = [verdict for verdict in verdicts if verdict.baseline_digest == live.digest]
        if not verdicts:
            return f"was gated against another model, or none, and not live version {live.version}"
        if not (verdicts[-1].passed and verdicts[-1].can_replace):
            return f"has not been shown to be as good as the live version {live.version}"
    verdict = verdicts[-1]
    if dropped := verdict.policy.looser_than(remembered_policy(bundle)):
        return f"passed under a looser policy than it has now ({'; '.join(dropped)})"
    # In format 1, a verdict passed beside notes on untested classes and a baseline's leaks.
    if verdict.serving_file is None and verdict.notes:
        return f"passed on incomplete evidence ({verdict.notes[0].rstrip('.')})"
    return None
