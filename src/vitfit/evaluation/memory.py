"""Peak memory, measured in a fresh process: in this one, earlier work has set the peak already."""

import pickle
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import psutil

from vitfit.errors import InputError
from vitfit.evaluation.latency import timed_run
from vitfit.pipeline import Pipeline

_RUNS = 3


def peak_memory(opener: Callable[[], Pipeline], files: Sequence[Path], batch: int = 1) -> int:
    """The most bytes that a process held while it loaded a model and answered a few batches.

    `opener` must pickle. Batches are taken from the start of `files`.
    """
    batches = [
        [files[(run * batch + at) % len(files)] for at in range(batch)] for run in range(_RUNS)
    ]
    # multiprocessing would run the caller's script again, and count whatever that imports.
    child = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=pickle.dumps((opener, batches)),
        capture_output=True,
    )
    if child.returncode:
        cause = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise InputError(
            f"the process that measures memory at batch {batch} ended early: "
            f"{cause or 'it was killed, probably for lack of memory'}"
        )
    return int(child.stdout.split()[-1])


def own_peak_memory() -> int:
    if sys.platform == "linux":
        # Not ru_maxrss, which a process inherits from the one that started it.
        status = Path("/proc/self/status").read_text()
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _answer_and_print_peak() -> None:
    opener, batches = pickle.load(sys.stdin.buffer)
    pipeline = opener()
    for files in batches:
        timed_run(pipeline, files)
    print(own_peak_memory())


if __name__ == "__main__":
    _answer_and_print_peak()
