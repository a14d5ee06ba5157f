"""The `memory` table: what is in use over a step, and which layers own it at the peak."""

import polars as pl

from .._model.errors import MissingData
from .._model.recording import Recording
from .._model.table import Table
from .layers import single_layers
from .remedies import remedy

MEMORY_COLUMNS = [
    "index", "name", "in_use_bytes", "retained_bytes", "live_at_peak_bytes", "type", "phase", "output_bytes",
    "allocated_bytes", "peak_bytes", "temp_bytes", "persistent_bytes",
]  # fmt: skip


def memory(recording: Recording) -> Table:
    frame = single_layers(recording)
    if not frame.select(pl.coalesce("allocated_bytes", "output_bytes", "in_use_bytes").count()).item():
        how = remedy(recording, "memory", "Profile the model with layerprof run.")
        raise MissingData(f"This source records no memory. {how}")
    return Table.of("memory", frame, MEMORY_COLUMNS, ["name", *MEMORY_COLUMNS[2:5], "allocated_bytes", "index"])
