"""Samples a data loader's own processes, a batch at a time, and only while the loop's functions are being sampled."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from .. import machine
from ..protocol.collector import postpone_full_collection
from ..protocol.messages import IN_WORKERS, RangeKind, RangeTime
from .functions import Functions
from .sampler import Sampler
from .step_timer import StepTimer


class Cost(NamedTuple):
    """Of a thread's work: its time without the waits for a core, and its time on a core."""

    elapsed_ns: int
    cpu_ns: int

    @staticmethod
    def now() -> Cost:
        return Cost(time.perf_counter_ns() - (machine.core_wait_ns() or 0), time.thread_time_ns())

    def until_now(self) -> Cost:
        now = Cost.now()
        return Cost(now.elapsed_ns - self.elapsed_ns, now.cpu_ns - self.cpu_ns)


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

    def costs(self) -> list[Cost]:
        lines = [line for file in self.folder.glob("*.costs") for line in file.read_bytes().split(b"\n")[:-1]]
        return [Cost(*json.loads(line)) for line in lines]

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
        # Our imports may have brought one nearer than it is in a plain run.
        postpone_full_collection()

    def fetch(self, work: Callable[[], Any]) -> Any:
        answered, self._answered = self._answered, self._shared.requests()
        if answered in (None, self._answered):
            return work()
        # One would outweigh all the few sampled batches, and be given to whichever line it met.
        postpone_full_collection()
        timer = StepTimer(time.perf_counter_ns)
        timer.open((IN_WORKERS, RangeKind.DATA))
        sampler = Sampler(timer)
        began = Cost.now()
        with sampler.sampling():
            batch = work()
        cost, samples = began.until_now(), sampler.collect()
        self._append("jsonl", [vars(each) for each in Functions((), samples).times(samples)])
        self._append("costs", cost)
        return batch

    def _append(self, suffix: str, content: object) -> None:
        # The recording may have ended, and its folder gone.
        with suppress(OSError), (self._shared.folder / f"{os.getpid()}.{suffix}").open("a", encoding="utf-8") as file:
            file.write(f"{json.dumps(content)}\n")
