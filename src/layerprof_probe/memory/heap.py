"""A cheap count of what the C library has handed out. The resident size would mislead: it moves in large steps."""

from __future__ import annotations

import ctypes
import functools
import sys
from typing import Any

#: A small Python object comes from the interpreter's own arenas, and takes about this much.
PYTHON_BLOCK_BYTES = 48
_FIELDS = ("arena", "ordblks", "smblks", "hblks", "hblkhd", "usmblks", "fsmblks", "uordblks", "fordblks", "keepcost")


class _Info(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in _FIELDS]


@functools.cache
def _mallinfo() -> Any:
    """Only glibc has it, from 2.33."""
    function = getattr(ctypes.CDLL(None), "mallinfo2", None) if sys.platform == "linux" else None
    if function:
        function.restype = _Info
    return function


def in_use_bytes() -> int | None:
    if not _mallinfo():
        return None
    info = _mallinfo()()
    return int(info.uordblks + info.hblkhd) + PYTHON_BLOCK_BYTES * sys.getallocatedblocks()
