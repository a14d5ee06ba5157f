"""The `holders` and `growth` tables: who has the memory at its peak, and whose memory grows."""

from collections.abc import Iterator

import polars as pl

from layerprof_probe.protocol.memory import Held, HolderKind, Memory

from ..._model.recording import Recording, derived
from ..._model.table import Table
from .layers import all_layers, is_quantised
from .memory import held_by_module, peak
from .modules import parameter_bytes

HOLDER_COLUMNS = ["kind", "name", "bytes", "location", "memory_pct"]
GROWTH_COLUMNS = ["holder", "bytes_per_step", "objects_per_step", "made_by", "location", "grown_bytes"]


def holders(recording: Recording) -> Table:
    rows = [(each.kind.value, each.name, each.bytes, each.location) for each in held(recording)]
    frame = pl.DataFrame(rows, schema=HOLDER_COLUMNS[:4], orient="row").cast({"bytes": pl.Int64})
    frame = frame.with_columns(memory_pct=100 * pl.col("bytes") / pl.col("bytes").sum())
    lack = "This source does not say who holds its memory. Use layerprof run or record, or give a memory snapshot."
    return Table.of("holders", frame, HOLDER_COLUMNS, ["name", "bytes", "kind", "memory_pct", "location"], lack)


def growth(recording: Recording) -> Table:
    memory = recording.manifest.memory or Memory()
    rows = [vars(each) | {"bytes_per_step": each.whole_bytes_per_step or each.bytes_per_step} for each in memory.growth]
    frame = pl.DataFrame([{name: row[name] for name in GROWTH_COLUMNS} for row in rows])
    lack = "Only a recording of a script, or a memory snapshot, shows growth. Use layerprof record."
    if recording.manifest.is_script:
        lack = "Too few steps were watched to tell whether memory grows. Record at least 15."
    # With no growth, the table is empty and lacks nothing.
    is_known = memory.watched_steps is not None or memory.levels is not None
    return Table.of("growth", frame, GROWTH_COLUMNS, GROWTH_COLUMNS, "" if is_known else lack)


@derived
def held(recording: Recording) -> list[Held]:
    """At the peak, or when memory ran out. The largest first."""
    memory = recording.manifest.memory
    if memory is None or not memory.held or not (memory.is_whole or recording["memory"].height):
        return []
    rows = memory.held if memory.is_whole else _merged([*_lasting(recording, memory), *_of_step(recording)])
    return sorted((each for each in rows if each.bytes > 0), key=lambda each: -each.bytes)


def by_kind(recording: Recording) -> dict[HolderKind, int]:
    totals = {kind: sum(each.bytes for each in held(recording) if each.kind is kind) for kind in HolderKind}
    return {kind: total for kind, total in totals.items() if total}


def _lasting(recording: Recording, memory: Memory) -> Iterator[Held]:
    """A script's are those that it had as the peak's phase began."""
    phases = [each.phase for each in memory.held if each.phase]
    later = all_layers(recording).filter(pl.col("phase").is_in(["backward", "optimizer"]))
    is_after_forward = later["live_at_peak_bytes"].sum() > 0
    counted_at = "backward" if is_after_forward and "backward" in phases else next(iter(phases), None)
    rows = [each for each in memory.held if each.phase in (None, counted_at)]
    yield from rows
    weight_bytes = sum(each.bytes for each in rows if each.kind is HolderKind.WEIGHTS)
    if not recording.manifest.runs_on_device and all_layers(recording).filter(is_quantised()).height:
        yield Held(HolderKind.WEIGHTS, "packed weights", (parameter_bytes(recording) or 0) - weight_bytes)


def _of_step(recording: Recording) -> Iterator[Held]:
    """What the backward pass allocates and leaves behind is gradients."""
    layers, highest = all_layers(recording), peak(recording)
    if highest is None:
        return
    backward, update = layers.filter(phase="backward"), layers.filter(phase="optimizer")
    gradient_bytes = int(backward["retained_at_peak_bytes"].sum())
    passing_bytes = int(backward["live_at_peak_bytes"].sum()) - gradient_bytes
    models = [each.name for each in (recording.manifest.memory or Memory()).held if each.kind is HolderKind.WEIGHTS]
    yield Held(HolderKind.GRADIENTS, models[0] if len(set(models)) == 1 else "all models", gradient_bytes)
    yield Held(HolderKind.ACTIVATIONS, "within the backward pass", passing_bytes)
    yield Held(HolderKind.OPTIMIZER, "temporary values of its step", int(update["live_at_peak_bytes"].sum()))
    forward = ~pl.col("phase").is_in(["backward", "optimizer"]).fill_null(False)
    for name, size, location in (
        held_by_module(recording, forward).select("name", "live_at_peak_bytes", "location").rows()
    ):
        yield Held(HolderKind.ACTIVATIONS, name or "(no name)", size, location)
    yield Held(HolderKind.OTHER, "allocated in no layer", highest.bytes - int(layers["live_at_peak_bytes"].sum()))


def _merged(rows: list[Held]) -> list[Held]:
    merged: dict[tuple[HolderKind, str], Held] = {}
    for row in rows:
        before = merged.get((row.kind, row.name))
        merged[row.kind, row.name] = Held(row.kind, row.name, row.bytes + (before.bytes if before else 0), row.location)
    return list(merged.values())
