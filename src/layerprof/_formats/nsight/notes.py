"""What is said of Nsight's files."""

from layerprof_probe.protocol.amounts import plural
from layerprof_probe.protocol.notes import note, warning


@note
def kernels_replayed_alone() -> str:
    return (
        "Each kernel is a layer, timed while it was replayed alone. Import this file together with a timed "
        "trace for real layers and times."
    )


@warning
def impossible_events_skipped(events: int) -> str:
    return f"Skipped {events:,} event(s) with no thread or with impossible times."


@note
def unfinished_ranges_left_out(ranges: int) -> str:
    return f"Left out {plural(ranges, 'NVTX range')} that had not ended when the recording did."


@note
def library_ranges_left_out(ranges: int) -> str:
    return (
        f"Left out {plural(ranges, 'NVTX range')} of other domains, such as NCCL's or cuBLAS's. "
        "The work that they launched counts under your own ranges."
    )


@note
def ranges_taken_as_steps(example: str) -> str:
    return f"The steps are the NVTX ranges named like '{example}'."


@warning
def device_activity_not_read(tables: list[str], rows: list[int]) -> str:
    listed = ", ".join(f"{table} ({plural(count, 'row')})" for table, count in zip(tables, rows, strict=True))
    return f"Device activity of a kind that layerprof does not read is in no figure: {listed}."


@note
def helper_processes_left_out(processes: int) -> str:
    return f"Left out {processes:,} helper process(es) that ran no kernel."


@warning
def copying_processes_left_out(processes: int, copies: int, total_us: float) -> str:
    return (
        f"Left out {processes:,} helper process(es) that ran no kernel, with {plural(copies, 'memory operation')} "
        f"of {total_us:,.1f} µs in all."
    )


@warning
def summary_is_cut_short(pct: float) -> str:
    return f"The summary is cut short: its rows have {pct:.0f}% of the time. Totals and shares are of the rows shown."
