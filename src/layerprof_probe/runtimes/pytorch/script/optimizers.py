"""Which optimizer a step is of, even in a loop that makes a new one in each turn."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Hashable
from dataclasses import dataclass
from types import FrameType
from typing import Any

from ....script.calls import site_of
from ....script.patching import Function


@dataclass(eq=False)
class _Slot:
    """One of the optimizers that a line steps in each turn."""

    latest: weakref.ref[Any]
    stepped_at: int


class Optimizers:
    def __init__(self) -> None:
        self._clock = itertools.count(1)
        self._made_at: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        #: By a kind and the line that steps it.
        self._slots: dict[tuple[type, object], list[_Slot]] = {}
        self._slot_of: weakref.WeakKeyDictionary[Any, _Slot] = weakref.WeakKeyDictionary()

    def making(self, original: Function, made: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._made_at[made] = next(self._clock)
        return original(made, *args, **kwargs)

    def key(self, optimizer: Any, frame: FrameType) -> Hashable:
        """One that was made after another's last step takes that one's place, whether or not that has been freed."""
        slot = self._slot_of.get(optimizer)
        if slot is None or slot.latest() is not optimizer:
            slots = self._slots.setdefault((type(optimizer), site_of(frame)), [])
            made_at = self._made_at.pop(optimizer, 0)
            slot = next((each for each in slots if each.stepped_at < made_at or each.latest() is None), None)
            if slot is None:
                slot = _Slot(weakref.ref(optimizer), 0)
                slots.append(slot)
            slot.latest, self._slot_of[optimizer] = weakref.ref(optimizer), slot
        slot.stepped_at = next(self._clock)
        return slot
