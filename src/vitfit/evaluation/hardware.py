"""The machine that a timing belongs to."""

import platform
import re
from pathlib import Path

import psutil

from vitfit.contract import Record
from vitfit.cores import usable_cores

_VECTOR_UNITS = ("avx2", "avx512f", "avx_vnni", "avx512_vnni", "amx_int8", "asimddp", "i8mm")


class Hardware(Record):
    processor: str
    cores: int
    instructions: tuple[str, ...]
    """The vector instructions that decide the speed of float and int8 models."""
    memory_bytes: int
    system: str

    def __str__(self) -> str:
        instructions = f" ({', '.join(self.instructions)})" if self.instructions else ""
        return (
            f"{self.processor}{instructions}, {self.cores} core{'s' * (self.cores > 1)}, "
            f"{self.memory_bytes / 1e9:.0f} GB, {self.system}"
        )


def this_hardware() -> Hardware:
    listing = Path("/proc/cpuinfo")
    details = listing.read_text() if listing.exists() else ""
    name = re.search(r"^model name\s*: (.+)$", details, re.MULTILINE)
    words = set(details.split())
    return Hardware(
        processor=name[1] if name else platform.processor() or platform.machine(),
        cores=usable_cores(),
        instructions=tuple(unit for unit in _VECTOR_UNITS if unit in words),
        memory_bytes=psutil.virtual_memory().total,
        system=f"{platform.system()} {platform.machine()}",
    )
