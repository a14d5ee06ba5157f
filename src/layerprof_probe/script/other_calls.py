"""Calls of models in a script's other threads, such as the requests that a server handles beside the recorded one."""

from __future__ import annotations

import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from .calls import Site, site_of

#: The two sides may be waiting for each other. After one wait this long, no call is held again.
MOST_HELD_SECONDS = 2


class OtherCalls:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._running: set[int] = set()
        self._is_holding, self._may_hold = False, True
        self._counts: Counter[Site] = Counter()
        self._sites: dict[str, set[Site]] = defaultdict(set)

    @property
    def are_running(self) -> bool:
        return bool(self._running)

    def count(self) -> Site:
        """Of a call in a worker thread, whether or not it will be followed."""
        site = site_of(sys._getframe())
        with self._changed:
            self._counts[site] += 1
        return site

    def name(self, site: Site, title: str) -> None:
        self._sites[title].add(site)

    def made(self, title: str) -> int:
        return sum(self._counts[site] for site in self._sites[title])

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around a call that is not followed."""
        thread = threading.get_ident()
        if thread in self._running:
            yield
            return
        with self._changed:
            self._may_hold &= self._changed.wait_for(self._is_free, MOST_HELD_SECONDS)
            self._running.add(thread)
        try:
            yield
        finally:
            with self._changed:
                self._running.remove(thread)
                self._changed.notify_all()

    def hold(self) -> bool:
        """Waits for those under way to end, and says whether there were any. New ones wait for `release`."""
        with self._changed:
            self._is_holding, were_running = True, bool(self._running)
            if self._may_hold:
                self._may_hold = self._changed.wait_for(lambda: not self._running, MOST_HELD_SECONDS)
        return were_running

    def release(self) -> None:
        if self._is_holding:
            with self._changed:
                self._is_holding = False
                self._changed.notify_all()

    def _is_free(self) -> bool:
        return not (self._is_holding and self._may_hold)
