"""Ctrl-C, a closed terminal and `kill` end a command by an exception, so that its child and its files are removed."""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
#: A closed terminal signals twice, and people press Ctrl-C again. That must not cut the cleaning up short.
CLEANING_SECONDS = 3


@contextmanager
def stopped_quietly() -> Iterator[None]:
    received: list[tuple[int, float]] = []

    def stop(number: int, frame: FrameType | None) -> None:
        if not received or time.monotonic() - received[-1][1] > CLEANING_SECONDS:
            received.append((number, time.monotonic()))
            sys.unraisablehook = lambda unraisable: None
            sys.exit(128 + number)

    for number in SIGNALS:
        # As under nohup, or in the background of a script.
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, stop)
    try:
        yield
    finally:
        # Libraries turn the exception into others, and a closed terminal fails the last writes.
        if received:
            sys.exit(128 + received[0][0])
        for number in SIGNALS:
            signal.signal(number, signal.SIG_IGN)
