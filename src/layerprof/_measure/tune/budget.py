"""The time that a tuning has."""

import time

from layerprof_probe.protocol.messages import Progress


class Budget:
    def __init__(self, seconds: float, progress: Progress) -> None:
        self.seconds, self._progress, self._began = seconds, progress, time.monotonic()
        #: What checking the winner and timing it anew will need.
        self.reserved = 0.0

    @property
    def left(self) -> float:
        return self.seconds - (time.monotonic() - self._began)

    @property
    def left_to_search(self) -> float:
        return self.left - self.reserved

    def report(self, stage: str, done: int, total: int) -> None:
        left = f"At most {self.left:.0f} s left" if self.left > 0 else "Finishing"
        self._progress(f"{left}: {stage}", round(self.seconds - max(0, self.left)), round(self.seconds))
