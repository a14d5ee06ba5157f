"""The `device-time` and `devices` tables: what accelerators did in each step, with overlapping streams counted once."""

import polars as pl

from ..._model.recording import Recording
from ..._model.table import Table
from ..measures.device import device_steps, require_device_clock, steps_by_device

DEVICE_COLUMNS = [
    "rank",
    "step",
    "traced_us",
    "busy_us",
    "idle_us",
    "compute_us",
    "copy_us",
    "communication_us",
    "exposed_communication_us",
    "device_us",
]
EACH_DEVICE_COLUMNS = ["rank", "device_index", *DEVICE_COLUMNS[1:]]


def device_time(recording: Recording) -> Table:
    """A rank's devices as one. Their busy times overlap, so it is no sum of the rows of `devices`."""
    require_device_clock(recording)
    return _table("device-time", device_steps(recording), DEVICE_COLUMNS)


def devices(recording: Recording) -> Table:
    require_device_clock(recording)
    return _table("devices", steps_by_device(recording), EACH_DEVICE_COLUMNS)


def _table(name: str, rows: pl.DataFrame, columns: list[str]) -> Table:
    """Steps are numbered by their place in their rank."""
    return Table.of(name, rows.with_columns(step="place"), columns, columns)
