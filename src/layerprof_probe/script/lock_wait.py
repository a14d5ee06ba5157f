"""How long the sampler waits for Python's lock before it asks for it."""

from __future__ import annotations

import ctypes
import sys

from .. import machine

#: In a long wait, a sample slips to the next call that lets go of the lock, and that call gets the time before it.
#: But each wait that runs out wakes the sampler, which slows a native call that holds the lock if they share a core.
PATIENT_SECONDS, SHARED_CORE_SECONDS, PROMPT_SECONDS = 0.00025, 0.00008, 0.00002
#: A sample that takes this long to come was held up by such a call. The sampler is patient if they have this share.
HELD_NS, HELD_SHARE = 2_500_000, 0.1
#: It is also patient until it has seen this much of the script's own code.
FIRST_NS = 5_000_000
_PR_SET_TIMERSLACK = 29


class LockWait:
    def __init__(self) -> None:
        self._sampled_ns = self._held_ns = 0
        self._short_seconds = SHARED_CORE_SECONDS if machine.cores() == 1 else PROMPT_SECONDS

    def begin(self) -> None:
        """In the sampler's thread. Linux would otherwise add 50 µs to each of its waits."""
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_TIMERSLACK, ctypes.c_ulong(1))
        self.add(0, 0)

    def add(self, sampled_ns: int, waited_ns: int) -> None:
        self._sampled_ns += sampled_ns
        self._held_ns += sampled_ns if waited_ns > HELD_NS else 0
        is_prompt = self._sampled_ns > FIRST_NS and self._held_ns < HELD_SHARE * self._sampled_ns
        sys.setswitchinterval(self._short_seconds if is_prompt else PATIENT_SECONDS)
