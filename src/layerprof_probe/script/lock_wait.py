"""How long our threads wait for Python's lock before they ask for it."""

from __future__ import annotations

import ctypes
import sys
import threading
from collections.abc import Sequence
from types import FrameType

from .. import machine
from ..loading.frames import running_frames

#: In a long wait, a sample slips to the next call that lets go of the lock, and that call gets the time before it.
#: But each wait that runs out wakes the sampler, which slows a native call that holds the lock if they share a core.
PATIENT_SECONDS, SHARED_CORE_SECONDS, PROMPT_SECONDS = 0.00025, 0.00008, 0.00002
#: A sample that takes this long to come was held up by such a call. The sampler is patient if they have this share.
HELD_NS, HELD_SHARE = 2_500_000, 0.1
#: With another core to wake on, only longer calls are worth a patience that misses calls of under a millisecond.
HELD_WITH_CORES_NS = 6_000_000
#: It is also patient until it has seen this much of the script's own code.
FIRST_NS = 5_000_000
_PR_SET_TIMERSLACK = 29
#: A thread whose innermost frame is in one of these files is waiting for work.
_IDLE_IN = ("threading.py", "thread.py", "selectors.py")


def scripts_threads(besides: int) -> list[threading.Thread]:
    return [each for each in threading.enumerate() if each.name != "layerprof" and each.ident != besides]


def is_idle(frames: Sequence[FrameType]) -> bool:
    """Of a thread's, innermost first. One that has ended has none."""
    return not frames or frames[0].f_code.co_filename.endswith(_IDLE_IN)


def is_alone() -> bool:
    """Whether the script's other threads are all waiting for work."""
    return all(is_idle(running_frames(each.ident or 0)) for each in scripts_threads(besides=threading.get_ident()))


def wake_on_time() -> None:
    """Linux would otherwise add 50 µs to each wait of the thread that calls this."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_TIMERSLACK, ctypes.c_ulong(1))


def _short_seconds() -> float:
    return SHARED_CORE_SECONDS if machine.cores() == 1 else PROMPT_SECONDS


class PromptLock:
    """For a thread of ours that must read the clock as soon as it wakes. Python would make it wait for up to 5 ms."""

    def __init__(self) -> None:
        self._usual_seconds: float | None = None
        self._short_seconds = _short_seconds()

    def ask(self) -> None:
        """In the script's thread. If others of its threads are at work, their waits for each other are left alone."""
        self._usual_seconds = self._usual_seconds or sys.getswitchinterval()
        sys.setswitchinterval(self._short_seconds if is_alone() else self._usual_seconds)

    def close(self) -> None:
        if self._usual_seconds:
            sys.setswitchinterval(self._usual_seconds)


class LockWait:
    def __init__(self) -> None:
        self._sampled_ns = self._held_ns = 0
        self._held_from_ns = HELD_NS if machine.cores() == 1 else HELD_WITH_CORES_NS
        self._short_seconds = _short_seconds()

    def begin(self) -> None:
        """In the sampler's thread."""
        wake_on_time()
        self.add(0, 0)

    def add(self, sampled_ns: int, waited_ns: int) -> None:
        self._sampled_ns += sampled_ns
        self._held_ns += sampled_ns if waited_ns > self._held_from_ns else 0
        is_prompt = self._sampled_ns > FIRST_NS and self._held_ns < HELD_SHARE * self._sampled_ns
        sys.setswitchinterval(self._short_seconds if is_prompt else PATIENT_SECONDS)
