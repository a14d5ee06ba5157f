"""What a reader must know about a device's events before believing the figures."""

from collections.abc import Iterator

import polars as pl

from layerprof_probe.protocol.notes import Note

from ..._correlate.assemble import GRAPH_REPLAY, NO_LAUNCH, NO_LAYER
from ..._model.kernel_names import short
from ..._model.recording import Recording
from ..._model.schema import LayerKind
from ..._model.topics import Missing
from ..._model.trace import end_ns
from ..measures.contents import lacks
from ..measures.device import backlog, device_means, device_work, has_device_clock, windows
from ..measures.intervals import Intervals
from ..measures.pauses import PAUSE_US
from ..tables.layers import all_layers
from . import notes as kinds
from .advice import how_to_capture

#: From this share, in percent, something is worth a line.
NOTABLE_PCT = 10
#: A kernel is suspect if it goes on for this long after later kernels of its stream have ended.
OVERLONG_NS = 10_000_000


def notes(recording: Recording) -> Iterator[Note]:
    if not recording.manifest.on_accelerator:
        return
    if has_device_clock(recording):
        yield from _outside_steps(recording)
        has_lengths = recording["steps"]["query_key_pairs"].count()
        if has_lengths and all_layers(recording).filter(category="attention")["flops"].count():
            yield kinds.attention_flops_from_lengths()
    yield from _unattributed(recording)
    if has_device_clock(recording):
        yield from _overlong(recording)
        yield from _unseen_work(recording)


def _unattributed(recording: Recording) -> Iterator[Note]:
    strays = all_layers(recording).filter(kind=LayerKind.UNATTRIBUTED)
    if Missing.OPERATORS in lacks(recording):
        return
    is_copy = (pl.col("kernel_count") == 0) & pl.col("parent").is_null()
    if (copies_pct := float(strays.filter(is_copy)["share_pct"].sum())) > NOTABLE_PCT:
        yield kinds.time_in_input_copies(copies_pct)
    strays = strays.filter(~is_copy.fill_null(False))
    shares = dict(strays.group_by(pl.coalesce("parent", "name")).agg(pl.col("share_pct").sum()).rows())
    if sum(shares.values()) <= NOTABLE_PCT:
        return
    if shares.get(GRAPH_REPLAY, 0) >= 1:
        how = how_to_capture(recording, Missing.GRAPH_OPERATORS, "For their operators, record with graphs off.")
        yield kinds.time_in_graph_replays(shares[GRAPH_REPLAY], how)
    if shares.get(NO_LAUNCH, 0) >= 1:
        yield kinds.time_without_launches(shares[NO_LAUNCH])
    if shares.get(NO_LAYER, 0) >= 1:
        yield kinds.time_outside_operators(shares[NO_LAYER])


def of_totals(recording: Recording) -> Iterator[Note]:
    """What totals have that no step has."""
    if has_device_clock(recording):
        yield from _outside_steps(recording)


def _outside_steps(recording: Recording) -> Iterator[Note]:
    work, earlier = device_work(recording), backlog(recording)
    earlier_ns = int(earlier["duration_ns"].sum())
    if earlier.height:
        yield kinds.work_before_recording(earlier.height, earlier_ns / 1000, recording["steps"]["rank"].n_unique())
    outside = work.join(recording["steps"].filter(pl.col("start_ns").is_null()), on="step", how="semi")
    if start_up := recording.manifest.start_up:
        outside = outside.filter(pl.col("start_ns") > start_up.duration_ns)
    between = int(outside.join(earlier, on="span", how="anti")["duration_ns"].sum())
    if 100 * between > NOTABLE_PCT * work["duration_ns"].sum():
        yield kinds.work_outside_steps(between / 1000)


def _overlong(recording: Recording) -> Iterator[Note]:
    """Spans come stream by stream, in the order of their starts."""
    work = device_work(recording).select("name", "lane", "rank", "process", "duration_ns", end_ns)
    work = work.filter(pl.col("duration_ns") > 0)
    same_stream = pl.all_horizontal(pl.col(name) == pl.col(name).shift(-1) for name in ("lane", "rank", "process"))
    found = work.filter(same_stream, pl.col("end_ns") - pl.col("end_ns").shift(-1) > OVERLONG_NS).sort("duration_ns")
    if found.height:
        name, time = found.select("name", "duration_ns").row(-1)
        yield kinds.overlong_kernel(short(name), time / 1000, found.height)


def _unseen_work(recording: Recording) -> Iterator[Note]:
    """A stream's first kernel was queued for long, and nothing in the file ran meanwhile."""
    work, steps = device_work(recording).drop_nulls("launched_by"), windows(recording)
    if recording.manifest.is_live or recording.manifest.start_up or not work.height or steps["rank"].n_unique() != 1:
        return
    first = work.filter(lane=work["lane"].mode().cast(pl.String).min()).sort("start_ns").head(1)
    start, launched = first["start_ns"].to_numpy(), recording["spans"][first["launched_by"]].select(end_ns).item()
    begin = start.clip(max=max(launched, steps["begin"][0]))
    waited_us = (start - begin - Intervals.of(device_work(recording)).within(begin, start))[0] / 1000
    if waited_us > PAUSE_US and 100 * waited_us > NOTABLE_PCT * device_means(recording)["traced_us"] * steps.height:
        yield kinds.first_kernel_was_queued(waited_us)
