"""Promote a bundle, roll back, and list what has been released."""

import builtins
import re
from pathlib import Path

from vitfit.bundle import Bundle, check_can_predict, open_bundle
from vitfit.errors import InputError
from vitfit.shipping.registry import (
    DEFAULT_REGISTRY,
    Grounds,
    Release,
    add_release,
    list_releases,
    roll_back,
)
from vitfit.shipping.verdicts import read_verdicts

__all__ = ["list", "promote", "rollback"]


def promote(
    model: str | Path, *, registry: str | Path = DEFAULT_REGISTRY, force: str | None = None
) -> Release:
    """Copy a bundle into the registry and make it live.

    It needs a passing verdict against the live version, unless it is the first, or `force` gives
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
        if live is None:
            return "first"
        _check_verdict(bundle, live, registry)
        return "verdict"

    return add_release(Path(registry), bundle, admit, reason=force)


def rollback(
    *, registry: str | Path = DEFAULT_REGISTRY, steps: int | None = None, to: int | None = None
) -> Release:
    """Undo the last `steps` promotions (one by default), or make version `to` live again."""
    if steps is not None and to is not None:
        raise InputError("--steps and --to both say how far to go back: give one of them")
    if steps is not None and steps < 1:
        raise InputError(f"--steps is {steps}: give 1 or more")
    return roll_back(Path(registry), steps=steps or 1, to=to)


def list(*, registry: str | Path = DEFAULT_REGISTRY) -> builtins.list[Release]:
    """Every version, oldest first."""
    return list_releases(registry)


def _check_verdict(bundle: Bundle, live: Release, registry: str | Path) -> None:
    """The latest verdict on this pair decides, so an old pass cannot outvote a newer failure."""
    own = [
        verdict for verdict in read_verdicts(bundle) if verdict.candidate_digest == bundle.digest
    ]
    against_live = [verdict for verdict in own if verdict.baseline_digest == live.digest]
    if against_live and against_live[-1].passed:
        return
    if against_live:
        cause = f"did not pass its last gate ({against_live[-1].outcome}) against"
    else:
        cause = "was gated against another model, not" if own else "has no verdict against"
    raise InputError(
        f"{bundle.path} {cause} the live version {live.version}: run vitfit gate {bundle.path} "
        f"--against live --registry {registry} --data DATA, or pass --force REASON"
    )
