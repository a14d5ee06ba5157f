"""The line of code that an instruction was traced from."""

import re
from typing import Any

from ...._decode.protobuf import text

DEEPEST_STACK = 200
_NOT_THE_USERS = re.compile(r"(site|dist)-packages|layerprof_probe|[/\\][Ll]ib[/\\]python3|^<frozen")


class SourceLines:
    def __init__(self, stacks: Any) -> None:
        """A module's table of stacks, in which everything is numbered from 1."""
        self._stacks = stacks
        self._known: dict[int, str | None] = {}

    def of(self, metadata: Any) -> str | None:
        if not metadata.frame:
            return f"{text(metadata.file)}:{metadata.line}" if metadata.file else None
        if metadata.frame not in self._known:
            self._known[metadata.frame] = self._innermost_of_user(metadata.frame)
        return self._known[metadata.frame]

    def _innermost_of_user(self, number: int) -> str | None:
        stacks = self._stacks
        for _ in range(DEEPEST_STACK):
            if not 0 < number <= len(stacks.frames) or not 0 < stacks.frames[number - 1].place <= len(stacks.places):
                break
            frame = stacks.frames[number - 1]
            place = stacks.places[frame.place - 1]
            file = text(stacks.files[place.file - 1]) if 0 < place.file <= len(stacks.files) else ""
            if file and not _NOT_THE_USERS.search(file):
                return f"{file}:{place.line}"
            number = frame.parent
        return None
