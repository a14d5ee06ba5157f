"""Which threads train. To read a gradient or a graph while another thread frees it can crash the process."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Trainers:
    def __init__(self) -> None:
        self._threads: set[threading.Thread] = set()
        self._looking = threading.RLock()

    def add_this_thread(self) -> None:
        """Before a backward pass. A thread's first waits for a look that is under way."""
        if (thread := threading.current_thread()) not in self._threads:
            with self._looking:
                self._threads = {thread, *(each for each in self._threads if each.is_alive())}

    @contextmanager
    def looking(self) -> Iterator[bool]:
        """Gives whether this thread may look at the script's tensors, which then holds until the block ends."""
        with self._looking:
            yield not any(each.is_alive() and each.ident != threading.get_ident() for each in self._threads)
