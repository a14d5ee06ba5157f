"""What `doctor --check` is told of its workloads.

Each runtime has a script of them, which uses nothing of the probe's, so that its figures are independent. All are a
chain of square matmuls. The script has:

- `devices()`: their names.
- `WORKLOADS`: by name, whether it trains.
- `options(name, rows)`: the MODEL and the options for `run`, or None if the script itself is to be recorded.
- `plain(name, rows, device)`: a function that takes one step, and returns only once it has read a result.
- Optionally `other_figures(name, rows, device)`: more fields of `Reference`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

SCRIPT, ANSWER = "workloads.py", "reference.json"
#: The matrices' side, and their number. Each script repeats these.
WIDTH, DEPTH = 512, 4


@dataclass(frozen=True)
class Offer:
    devices: list[str]
    workloads: list[str]


@dataclass(frozen=True)
class Reference:
    rows: int
    options: dict[str, Any] | None
    flops: int
    wall_us: float
    #: Between two of the device's events.
    device_us: float | None = None
    peak_bytes: int | None = None
    #: The type that its matmuls give.
    precision: str | None = None
