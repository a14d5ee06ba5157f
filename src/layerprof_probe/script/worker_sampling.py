"""Samples a data loader's own processes, a batch at a time, and only while the loop's functions are being sampled."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..protocol.messages import IN_WORKERS, RangeKind, RangeTime
from .functions import Functions
from .sampler import Sampler
from .step_timer import StepTimer


@dataclass(frozen=True)
class WorkersSamples:
    """A folder that one loader's workers share with the loop."""

    folder: Path

    @property
    def _requests(self) -> Path:
        return self.folder / "requests"

    def ask(self) -> None:
        """Each worker samples its next batch."""
        self.folder.mkdir(exist_ok=True)
        with self._requests.open("ab") as file:
            file.write(b".")

    def requests(self) -> int:
        try:
            return self._requests.stat().st_size
        except OSError:
            return 0

    def per_batch(self) -> list[RangeTime]:
        """A line that a worker is still writing is left out."""
        lines = [line for file in self.folder.glob("*.jsonl") for line in file.read_bytes().split(b"\n")[:-1]]
        rows: dict[tuple[str, str | None], list[RangeTime]] = {}
        for line in lines:
            for fields in json.loads(line):
                rows.setdefault((fields["name"], fields["location"]), []).append(RangeTime(**fields))
        return [
            replace(
                max(same, key=lambda each: each.duration_ns),
                kind=RangeKind.FUNCTION,
                duration_ns=sum(each.duration_ns for each in same) // len(lines),
            )
            for same in rows.values()
        ]


class InWorker:
    def __init__(self, shared: WorkersSamples) -> None:
        self._shared = shared
        #: None until the first batch, which also loads whatever the dataset needs.
        self._answered: int | None = None

    def fetch(self, work: Callable[[], Any]) -> Any:
        answered, self._answered = self._answered, self._shared.requests()
        if answered in (None, self._answered):
            return work()
        timer = StepTimer(time.perf_counter_ns)
        timer.open((IN_WORKERS, RangeKind.DATA))
        sampler = Sampler(timer)
        with sampler.sampling():
            batch = work()
        samples = sampler.collect()
        line = json.dumps([vars(each) for each in Functions((), samples).times(samples)])
        try:
            with (self._shared.folder / f"{os.getpid()}.jsonl").open("a", encoding="utf-8") as file:
                file.write(f"{line}\n")
        except OSError:
            # The recording has ended, and its folder is gone.
            return batch
        return batch
