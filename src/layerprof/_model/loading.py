"""What a data loader's workers could win, from what a batch costs and the cores that are free."""

import math
from dataclasses import dataclass

from layerprof_probe.protocol.messages import LoaderUse

#: What handing one batch from a worker to the loop costs each of them.
HANDOVER_US = 500
MOST_WORKERS = 16
#: A loader that is on a core for less of its time than this mostly waits, as for a disk.
WAITING_SHARE = 0.3


@dataclass(frozen=True)
class Loading:
    loader: LoaderUse
    step_us: float
    wait_us: float
    #: In a step.
    batches: float
    cores: int
    #: Those that the rest of the step keeps busy.
    busy_cores: int

    @property
    def is_known(self) -> bool:
        return bool(self.loader.batch_ns) and self.loader.batch_cpu_ns is not None

    @property
    def mostly_waits(self) -> bool:
        return (self.loader.batch_cpu_ns or 0) < WAITING_SHARE * (self.loader.batch_ns or 0)

    @property
    def has_free_core(self) -> bool:
        return self.cores > self.busy_cores + self.loader.workers

    def step_with(self, workers: int) -> float:
        """The longest of the loop's own work, the workers' work, and all of the work over all of the cores."""
        handover_us = HANDOVER_US * self.batches
        rest_us = self.step_us - self.wait_us + handover_us
        making_us = (self.loader.batch_ns or 0) * self.batches / 1000
        on_core_us = (self.loader.batch_cpu_ns or 0) * self.batches / 1000 + handover_us
        shared_us = (rest_us * min(self.cores, self.busy_cores) + on_core_us) / self.cores
        if not (length := self.loader.epoch_batches):
            return max(rest_us, (making_us + handover_us) / workers, shared_us)
        # No work overlaps the making of an epoch's first batch, or the steps on its last round of batches.
        rounds = math.ceil(length / workers)
        last_round = length - (rounds - 1) * workers
        workers_us = ((making_us + handover_us) * rounds + rest_us * last_round) / length
        return max(rest_us + making_us / length, workers_us, shared_us)

    @property
    def best_workers(self) -> int:
        """The fewest that win nearly all that there is to win."""
        counts = range(self.loader.workers + 1, max(MOST_WORKERS, self.loader.workers + 1) + 1)
        least_us = min(map(self.step_with, counts))
        fewest = next(count for count in counts if self.step_with(count) <= 1.03 * least_us)
        # One that can only just keep up leaves the loop waiting after each slow batch.
        is_tight = (self.loader.batch_ns or 0) * self.batches / 1000 > 0.7 * fewest * least_us
        has_batch_left = fewest < (self.loader.epoch_batches or math.inf)
        return fewest + (is_tight and has_batch_left and (self.mostly_waits or self.cores > self.busy_cores + fewest))

    @property
    def gain_us(self) -> float:
        return max(0.0, self.step_us - self.step_with(self.best_workers))
