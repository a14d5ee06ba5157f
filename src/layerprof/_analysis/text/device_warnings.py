"""What a reader must know about a device's events before believing the figures."""

from collections.abc import Iterator

import polars as pl

from layerprof_probe.protocol.amounts import duration
from layerprof_probe.protocol.notes import Note

from ..._correlate.assemble import GRAPH_REPLAY, NO_LAUNCH, NO_LAYER
from ..._model.kernel_names import short
from ..._model.recording import Recording
from ..._model.schema import LayerKind
from ..._model.topics import Missing
from ..._model.trace import end_ns
from ..measures.intervals import Intervals
from ..tables.device import backlog, device_means, device_work, has_device_clock, windows
from ..tables.idle import PAUSE_US
from ..tables.layers import all_layers
from .advice import how_to_capture

#: From this share, in percent, something is worth a line.
NOTABLE_PCT = 10
#: A kernel is suspect if it goes on for this long after later kernels of its stream have ended.
OVERLONG_NS = 10_000_000


def notes(recording: Recording) -> list[Note]:
    if not recording.manifest.on_accelerator:
        return []
    warnings = list(_unattributed(recording))
    if not has_device_clock(recording):
        return [Note(text, warning=True) for text in warnings]
    warnings += [*_overlong(recording), *_unseen_work(recording)]
    remarks = list(_outside_steps(recording))
    if (
        recording["steps"]["query_key_pairs"].count()
        and all_layers(recording).filter(category="attention")["flops"].count()
    ):
        remarks.append("Attention's FLOPs come from the step's lengths. A layer with a sliding window does fewer.")
    return [*map(Note, remarks), *(Note(text, warning=True) for text in warnings)]


def _unattributed(recording: Recording) -> Iterator[str]:
    strays = all_layers(recording).filter(kind=LayerKind.UNATTRIBUTED)
    shares = dict(strays.group_by(pl.coalesce("parent", "name")).agg(pl.col("share_pct").sum()).rows())
    why = {
        GRAPH_REPLAY: "is in graph replays, which run no operators. Those rows are inferred from the kernels' names. "
        + how_to_capture(recording, Missing.GRAPH_OPERATORS, "For their operators, record with graphs off."),
        NO_LAUNCH: "is in no layer, since its launches are not in the trace. Record CPU activity too.",
        NO_LAYER: "was launched outside any operator or range. Record CPU activity too, or mark ranges in the code.",
    }
    if sum(shares.values()) > NOTABLE_PCT:
        yield from (
            f"{shares[name]:.0f}% of device time {text}" for name, text in why.items() if shares.get(name, 0) >= 1
        )


def _outside_steps(recording: Recording) -> Iterator[str]:
    work, earlier = device_work(recording), backlog(recording)
    earlier_ns = int(earlier["duration_ns"].sum())
    if earlier.height:
        yield (
            f"{earlier.height:,} kernel(s) and copies, of {duration(earlier_ns / 1000)}, were launched "
            "before the recording began. They count in the totals, and in no step."
        )
    outside = work.join(recording["steps"].filter(pl.col("start_ns").is_null()), on="step", how="semi")
    between = int(outside["duration_ns"].sum()) - earlier_ns
    if 100 * between > NOTABLE_PCT * work["duration_ns"].sum():
        yield f"{duration(between / 1000)} of device work was launched outside the steps, and is in no step's layers."


def _overlong(recording: Recording) -> Iterator[str]:
    """Spans come stream by stream, in the order of their starts."""
    work = device_work(recording).select("name", "lane", "rank", "process", "duration_ns", end_ns)
    work = work.filter(pl.col("duration_ns") > 0)
    same_stream = pl.all_horizontal(pl.col(name) == pl.col(name).shift(-1) for name in ("lane", "rank", "process"))
    found = work.filter(same_stream, pl.col("end_ns") - pl.col("end_ns").shift(-1) > OVERLONG_NS).sort("duration_ns")
    if found.height:
        name, time = found.select("name", "duration_ns").row(-1)
        yield (
            f"{short(name)} is recorded as lasting {duration(time / 1000)}, but later kernels of its stream ran inside "
            f"it ({found.height} such in all). The profiler's end time may be wrong, and with it the step's. It is not "
            "clipped, since some overlaps are real."
        )


def _unseen_work(recording: Recording) -> Iterator[str]:
    """A stream's first kernel was queued for long, and nothing in the file ran meanwhile."""
    work, steps = device_work(recording).drop_nulls("launched_by"), windows(recording)
    if recording.manifest.is_live or not work.height or steps["rank"].n_unique() != 1:
        return
    first = work.filter(lane=work["lane"].mode().cast(pl.String).min()).sort("start_ns").head(1)
    start, launched = first["start_ns"].to_numpy(), recording["spans"][first["launched_by"]].select(end_ns).item()
    begin = start.clip(max=max(launched, steps["begin"][0]))
    waited_us = (start - begin - Intervals.of(device_work(recording)).within(begin, start))[0] / 1000
    if waited_us > PAUSE_US and 100 * waited_us > NOTABLE_PCT * device_means(recording)["traced_us"] * steps.height:
        yield (
            f"The main stream's first kernel was queued for {duration(waited_us)} while nothing in the file ran. That "
            "counts as idle, but the device was most likely finishing work from before the recording. "
            "Record more steps."
        )
