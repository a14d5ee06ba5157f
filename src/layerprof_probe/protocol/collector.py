"""Python's garbage collector, of which one full run takes a tenth of a second once a framework is imported."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextmanager
def old_objects_frozen() -> Iterator[None]:
    """New garbage is still collected, and quickly. A program that freezes its own objects is left alone."""
    is_ours = not gc.get_freeze_count()
    if is_ours:
        gc.freeze()
    try:
        yield
    finally:
        if is_ours:
            gc.unfreeze()


def postpone_full_collection() -> None:
    """Starts the count of young collections again, so that a few more do not bring on a full one."""
    # Freezing sets the counts to zero. It also makes all objects old, so the young garbage must go first.
    if gc.isenabled():
        gc.collect(1)
        with old_objects_frozen():
            pass


@contextmanager
def collections_rare() -> Iterator[None]:
    """Importing a framework makes millions of objects and no garbage. Collecting takes a quarter of that time."""
    before = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*before)
