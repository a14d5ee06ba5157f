"""Tells the lines that train with a function from those that only evaluate with it, and drop its gradients."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Sequence

from ...script.calls import Site

#: A line that has made so many calls is in a loop.
LOOP_CALLS = 4


class CallSites:
    """Of one function. Training gives it new weights from call to call, and evaluation only new inputs."""

    def __init__(self) -> None:
        self._calls: Counter[Site] = Counter()
        #: For each site, the most arguments that changed between two of its calls in a row.
        self._most_changed: Counter[Site] = Counter()
        self._latest_site: Site | None = None
        self._latest_ids: list[int] = []

    def trains(self, site: Site, arguments: Sequence[object]) -> bool:
        """It is to be asked once for each call."""
        ids = list(map(id, arguments))
        if site == self._latest_site:
            changed = sum(map(operator.ne, ids, self._latest_ids))
            self._most_changed[site] = max(changed, self._most_changed[site])
        self._latest_site, self._latest_ids = site, ids
        self._calls[site] += 1
        in_loops = [changed for each, changed in self._most_changed.items() if self._calls[each] >= LOOP_CALLS]
        return 2 * self._most_changed[site] >= max(in_loops, default=0)
