"""Notes where a script is whenever its memory reaches a new height, since the system kills without warning."""

from __future__ import annotations

import json
import mmap
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..loading.frames import running_frames, users_line
from ..protocol.memory import LAST_RISE, Place
from . import roots

#: A rise of less is not worth a look at the stack.
LEAST_BYTES, LEAST_SHARE = 8 * 2**20, 0.01
_SIZES = Path("/proc/self/statm")


class Rises:
    def __init__(self, folder: Path, thread: Callable[[], int | None]) -> None:
        """`thread` gives the loop's, once a model has run."""
        self._file, self._thread = folder / LAST_RISE, thread
        self._highest = 0
        self._can_tell = _SIZES.exists()

    def check(self) -> None:
        """In another thread than the loop's, which a long operator lets run."""
        if not self._can_tell or (thread := self._thread()) is None:
            return
        with suppress(Exception):
            resident = int(_SIZES.read_bytes().split()[1]) * mmap.PAGESIZE
            if resident > self._highest + max(LEAST_BYTES, LEAST_SHARE * self._highest):
                self._highest, frames = resident, running_frames(thread)
                place = next((each.place(frames[::-1], False) for each in roots.inspectors()), Place())
                content = [resident, replace(place, location=users_line(frames[0]))]
                self._file.with_suffix(".partial").write_text(json.dumps(content, default=vars), encoding="utf-8")
                self._file.with_suffix(".partial").replace(self._file)
