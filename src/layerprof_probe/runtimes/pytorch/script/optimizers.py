"""Which optimizer a step is of, even in a loop that makes a new one in each turn."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from types import FrameType
from typing import Any

from ....script.calls import site_of

#: So many of a kind that have each taken one step are taken to have replaced each other.
MOST_UNREPEATED = 32


class Optimizers:
    def __init__(self) -> None:
        #: By a kind and the line that steps it: for each one in use there, the latest optimizer.
        self._slots: dict[Hashable, list[weakref.ref[Any]]] = {}
        self._keys: weakref.WeakKeyDictionary[Any, Hashable] = weakref.WeakKeyDictionary()
        self._repeated: set[type] = set()

    def key(self, optimizer: Any, frame: FrameType) -> Hashable:
        """One that takes the place of another, which has been freed, has that one's key."""
        if optimizer in self._keys:
            self._repeated.add(type(optimizer))
            return self._keys[optimizer]
        place: Any = (type(optimizer), site_of(frame))
        slots = self._slots.setdefault(place, [])
        number = next((number for number, each in enumerate(slots) if each() is None), len(slots))
        if number >= MOST_UNREPEATED and type(optimizer) not in self._repeated:
            number = 0
        slots[number : number + 1] = [weakref.ref(optimizer)]
        self._keys[optimizer] = (place, number)
        return self._keys[optimizer]
