"""The folder of an unfinished run: its decisions, checkpoints and caches."""

import hashlib
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch

from vitfit import staging
from vitfit.deadline import TooLittleTime
from vitfit.errors import InputError
from vitfit.models.model import Model
from vitfit.progress import log
from vitfit.training.distributed import Distributed

T = TypeVar("T")
_IDENTITY = "run.sha256"
"""The digest of the run's identity, and then the name of each file that the run has written."""


def read_state(file: Path) -> Any:
    """Tensors and plain values, or None if there is no such file."""
    return torch.load(file, "cpu", weights_only=True) if file.exists() else None


def write_state(state: object, file: Path) -> None:
    index = file.with_name(_IDENTITY)
    if index.exists() and not file.exists():
        with index.open("a", encoding="utf-8") as names:
            names.write(f"{file.name}\n")
    staging.recover(file)
    with staging.workplace(file) as draft:
        # Given a path, torch would report a full disk without naming the cause.
        with draft.open("wb") as stream:
            torch.save(state, stream)
        staging.publish(draft, file, overwrite=True)


def model_digest(model: Model | None) -> str | None:
    """For a run's identity: it changes with the weights or the contract, whatever their path."""
    if model is None:
        return None
    digest = hashlib.sha256(model.contract.model_dump_json().encode())
    for _, tensor in sorted(model.stored_tensors().items()):
        digest.update(tensor.cpu().flatten().contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()


@dataclass(frozen=True)
class RunState:
    folder: Path
    distributed: Distributed
    prefix: str = ""

    def part(self, name: str) -> "RunState":
        """For one of several trainings in a run."""
        return RunState(self.folder, self.distributed, f"{self.prefix}{name}.")

    def file(self, name: str) -> Path:
        return self.folder / f"{self.prefix}{name}.pt"

    def remember(self, name: str, decide: Callable[[], T]) -> T:
        """What the leader decided the first time, however often the run is resumed."""
        decision: T | None = self.distributed.lead(lambda: read_state(self.file(name)))
        if decision is None:
            decision = self.distributed.agree(decide())
            self.distributed.lead(lambda: write_state(decision, self.file(name)))
        return decision


@contextmanager
def open_run_state(
    output: Path, identity: object, distributed: Distributed, *, resume: bool, overwrite: bool
) -> Iterator[RunState]:
    """OUTPUT.unfinished, which stays only if the block is cut short with work worth resuming.

    The `repr` of `identity` must hold all that the run's result depends on.
    """
    folder = output.with_name(f"{output.name}.unfinished")
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()
    with ExitStack() as held:

        def begin() -> None:
            for place in (output, folder):
                held.enter_context(staging.claimed(place))
            _begin(folder, digest, resume=resume, overwrite=overwrite)

        distributed.lead(begin)
        folder.mkdir(parents=True, exist_ok=True)  # Other machines keep their caches there too.
        finished = False
        try:
            yield RunState(folder, distributed)
            distributed.gather(None)
            finished = True
        except TooLittleTime:
            finished = not resume  # All that it decided was for a time that will not do.
            raise
        finally:
            if distributed.leads and (finished or not _states(folder)):
                _drop(folder)
            elif distributed.leads:
                log.info("the work so far is in %s: repeat the command with --resume", folder)
            elif finished:
                staging.remove_if_empty(folder)


def _begin(folder: Path, digest: str, *, resume: bool, overwrite: bool) -> None:
    index, states = folder / _IDENTITY, _states(folder)
    if states and resume:
        if _index(folder)[0] == digest:
            return
        raise InputError(
            f"{folder} is from a run with other data or options, or another model: repeat that "
            "command, or start afresh with --overwrite instead of --resume"
        )
    for file in staging.files_in(folder) if folder.exists() else ():
        if file not in (index, *states):
            raise staging.not_ours(file)
    if states and not overwrite:
        raise InputError(
            f"{folder} holds an unfinished run: go on with --resume, or drop with --overwrite"
        )
    _drop(folder)
    folder.mkdir(parents=True, exist_ok=True)
    index.write_text(f"{digest}\n")


def _index(folder: Path) -> list[str]:
    index = folder / _IDENTITY
    return index.read_text("utf-8", "replace").split("\n") if index.is_file() else []


def _states(folder: Path) -> list[Path]:
    lines = _index(folder)
    # A run of bundle format 1 wrote its digest alone, with no line end and no names.
    return [file for file in folder.glob("*.pt") if file.name in lines or len(lines) == 1]


def _drop(folder: Path) -> None:
    """Remove what the run wrote, and the folder too unless it holds something of the user's."""
    for file in (*_states(folder), folder / _IDENTITY):
        file.unlink(missing_ok=True)
    with suppress(OSError):
        if not staging.files_in(folder):
            shutil.rmtree(folder)
