"""The errors that a user can mend, and how to recognise a machine that has run out of something."""

import errno
import re

_NO_ROOM = re.compile(r"No space left on device|quota exceeded|File too large|disk is full", re.I)
_NO_MEMORY = re.compile(
    r"(can't|cannot|failed to|unable to) allocate|out of memory|not enough memory|bad.alloc"
    r"|ALLOC_FAILED",
    re.I,
)


class InputError(ValueError):
    """Bad input. The message is one line: the thing, the cause and the mend."""


class RegistryError(InputError):
    """A registry's log cannot be read, written or trusted, whatever the command was."""


def shortage(error: BaseException | None) -> str | None:
    """A message, if the error or any that led to it comes from a full disk or a lack of memory.

    torch, safetensors, SQLite and ONNX Runtime raise their own types, so their words are read.
    """
    while error is not None:
        # These quote the user's file names, which may hold any words.
        words = "" if isinstance(error, InputError | OSError) else str(error)
        code = error.errno if isinstance(error, OSError) else None
        if code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) or _NO_ROOM.search(words):
            return "the disk is full: free some space"
        if isinstance(error, MemoryError) or code == errno.ENOMEM or _NO_MEMORY.search(words):
            return "there is not enough memory: free some, or use a smaller size, batch or model"
        error = error.__cause__ or error.__context__
    return None
