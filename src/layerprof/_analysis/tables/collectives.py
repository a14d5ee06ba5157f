"""The `collectives` table, with totals over everything recorded, and the rank that the others wait for."""

import re
from dataclasses import dataclass

import polars as pl

from ..._correlate import nesting
from ..._model import kernel_names
from ..._model.columns import COLUMNS, known_sum
from ..._model.dtypes import tensor_bytes
from ..._model.recording import Recording, derived
from ..._model.schema import SpanKind
from ..._model.table import Table
from ..._model.trace import end_ns, named
from ..measures.device import device_work
from ..measures.intervals import Intervals
from ..measures.times import counted_steps
from .layers import per_value

COLLECTIVE_COLUMNS = ["name", "rank", "calls", "bytes", "duration_us", "wait_us", "exposed_us", "bus_gb_per_s"]
_KINDS = {
    "reduce_scatter": "reducescatter",
    "all_reduce": "allreduce|crossdevicereduce",
    "all_gather": "allgather",
    "all_to_all": "alltoall",
    "broadcast": "broadcast",
    "barrier": "barrier",
    "send_recv": "send|recv|permute",
    "dispatch": "dispatch",
    "combine": "combine",
    "reduce": "reduce",
    "gather": "gather",
    "scatter": "scatter",
}
#: The mark that a library puts around a collective's call. On a CPU it is the work itself.
_MARK = r"^([a-z]{1,2}ccl|gloo|mpi|ucc):\w"
#: The call of a gather whose first argument is its whole output.
_GATHER = "::_allgather_base_$"
#: One collective ends together on all ranks. Calls that end further apart than this and their length are not one.
MOST_APART_NS = 1_000_000
#: Sends that all end within this share of their length are one collective.
EXCHANGE_APART = 0.1


@dataclass(frozen=True)
class Straggler:
    rank: int
    #: How long each other rank waits for it in a step, on average.
    wait_us: float


def collectives(recording: Recording) -> Table:
    size, group = pl.col("bytes"), pl.col("group_size")
    factor = (
        pl.when(name="all_reduce").then(2 * (group - 1) / group)
        .when(pl.col("name").is_in(["all_gather", "reduce_scatter", "all_to_all"])).then((group - 1) / group)
        .when(pl.col("name").is_in(["broadcast", "reduce", "send_recv"])).then(1.0)
    )  # fmt: skip
    calls = each_call(recording).with_columns(on_bus=size * factor)
    is_sized = pl.col("on_bus").is_not_null()
    frame = calls.group_by("name", "rank").agg(
        COLUMNS["bytes"].combined(),
        calls=pl.len(),
        duration_us=pl.col("duration_ns").sum() / 1000,
        wait_us=known_sum(pl.col("wait_ns")) / 1000,
        bus_gb_per_s=known_sum(pl.col("on_bus")) / pl.col("duration_ns").filter(is_sized).sum().replace(0, None),
    )
    if recording.manifest.on_accelerator and frame.height:
        frame = frame.join(_exposed(recording, calls), on=["name", "rank"])
    frame = frame.sort(-pl.col("duration_us").sum().over("name"), "name", "rank")
    brief = ["name", "rank", "duration_us", "wait_us", "exposed_us", "bus_gb_per_s", "bytes", "calls"]
    return Table.of("collectives", frame, COLLECTIVE_COLUMNS, brief, "This source records no collective.")


@derived
def straggler(recording: Recording) -> Straggler | None:
    """The rank that is last into the collectives that have most of the waiting."""
    steps = counted_steps(recording)
    if (ranks := steps["rank"].n_unique()) < 2:
        return None
    calls = each_call(recording).drop_nulls("wait_ns").join(steps, on="step", how="semi")
    last = calls.group_by("meeting").agg(pl.col("rank").sort_by("wait_ns", "rank").first(), pl.col("wait_ns").sum())
    blame = last.group_by("rank").agg(pl.col("wait_ns").sum()).sort("wait_ns", "rank")
    if not blame.height or blame["wait_ns"][-1] <= blame["wait_ns"].sum() / 2:
        return None
    counted = calls["step"].n_unique() / ranks
    return Straggler(blame["rank"][-1], blame["wait_ns"][-1] / 1000 / (ranks - 1) / counted)


def clock_offsets(recording: Recording) -> pl.DataFrame:
    """How far each rank's clock is ahead of the earliest. A collective ends on all ranks at once."""
    calls = each_call(recording).drop_nulls("wait_ns")
    calls = calls.with_columns(offset_ns=pl.col("end_ns") - pl.col("end_ns").min().over("meeting"))
    return calls.group_by("rank").agg(pl.col("offset_ns").quantile(0.5, "lower").cast(pl.Int64))


def _kind(name: str) -> str:
    plain = re.sub("[^a-z]", "", name.lower())
    return next((kind for kind, pattern in _KINDS.items() if re.search(pattern, plain)), "other")


@derived
def each_call(recording: Recording) -> pl.DataFrame:
    """Each collective's kernel or, with no device, its mark, with what it or the calls around its launch state."""
    spans, messages = recording["spans"], recording["messages"].unique("span")
    is_mark = (pl.col("kind") != SpanKind.KERNEL) & named(spans, _MARK)
    if recording.manifest.on_accelerator:
        work = device_work(recording).filter("communicates")
    else:
        work = spans.filter(is_mark).with_columns(launched_by="span")
        work = work.with_columns(recording["steps"]["rank"].gather(work["step"]))
    parent, launch = nesting.indexes(spans["parent"]), nesting.indexes(work["launched_by"])

    def around(wanted: nesting.Mask) -> pl.Series:
        return nesting.nullable(nesting.take(nesting.nearest(parent, wanted), launch))

    is_sized = (
        pl.col("call").is_not_null() & (pl.col("kind") == SpanKind.OPERATOR) & named(spans, kernel_names.COMMUNICATION)
    )
    holder = nesting.rows_at(spans.select("name", "call"), around(nesting.mask(spans, is_mark | is_sized)))
    stated_by = pl.when(pl.col("span").is_in(messages["span"].implode())).then("span")
    work = work.select(
        "step",
        "rank",
        "start_ns",
        "duration_ns",
        own_span="span",
        kernel=pl.col("name").cast(pl.String),
        mark=holder["name"].cast(pl.String),
        input_bytes=_input_bytes(recording, holder["call"]),
        gathered_bytes=_input_bytes(
            recording, spans["call"].gather(around(nesting.mask(spans, named(spans, _GATHER))))
        ),
        span=pl.coalesce(stated_by, around(nesting.among(spans, messages["span"]))),
    ).join(messages, on="span", how="left")
    said = work.select(pl.coalesce("collective", "mark", "kernel")).to_series()
    work = work.with_columns(name=per_value(said, _kind))
    # A gather's input is only this rank's part.
    work = work.with_columns(
        bytes=pl.coalesce("bytes", pl.when(name="all_gather").then("gathered_bytes").otherwise("input_bytes"))
    )
    return _with_waits(recording, work.sort("rank", "start_ns"))


def _input_bytes(recording: Recording, calls: pl.Series) -> pl.Series:
    used = (
        recording["calls"].filter(pl.col("call").is_in(calls.implode())).select("call", "input_shapes", "input_types")
    )
    sizes = {call: tensor_bytes(shapes[:1], types[:1]) for call, shapes, types in used.rows() if shapes and types}
    return calls.replace_strict(sizes, default=None, return_dtype=pl.Int64)


def _with_waits(recording: Recording, calls: pl.DataFrame) -> pl.DataFrame:
    """The n-th collective of a kind in a step is one `meeting` of the ranks, if all have as many and end together."""
    steps = recording["steps"].drop_nulls("start_ns").select("step", turn=pl.int_range(pl.len()).over("rank"))
    key = ["turn", "name", "group"]
    calls = calls.join(steps, on="step", how="left", maintain_order="left").with_columns(
        end_ns, place=pl.int_range(pl.len()).over("rank", *key), count=pl.len().over("rank", *key)
    )
    calls = calls.with_columns(meeting=pl.struct(*key, "place").rank("dense"))
    calls = calls.with_columns(late=pl.col("end_ns") - pl.col("end_ns").min().over("meeting"))
    # The ranks' clocks may be set apart.
    calls = calls.with_columns(pl.col("late") - pl.col("late").median().over("rank"))
    longest, apart = pl.col("duration_ns").max(), pl.col("late").max() - pl.col("late").min()
    is_meeting = (pl.len() > 1) & (pl.col("count").n_unique() == 1) & (apart <= longest.clip(MOST_APART_NS))
    is_meeting &= (pl.col("bytes").drop_nulls().n_unique() <= 1) | (pl.col("name").first() == "all_to_all")
    # An all-to-all's kernel is named as a send is. Sends between pairs of ranks do not end on all of them at once.
    is_exchange = (pl.len() > 2) & (apart <= EXCHANGE_APART * longest)
    is_meeting &= (pl.col("name").first() != "send_recv") | is_exchange
    is_matched = is_meeting.over("meeting") & pl.col("turn").is_not_null()
    wait = pl.col("duration_ns") - pl.col("duration_ns").min().over("meeting")
    return calls.with_columns(wait_ns=pl.when(is_matched).then(wait))


def _exposed(recording: Recording, calls: pl.DataFrame) -> pl.DataFrame:
    work = device_work(recording)
    computing = {rank: Intervals.of(own.filter("computes")) for (rank,), own in work.group_by("rank")}
    rows = []
    for (name, rank), own in calls.group_by("name", "rank"):
        running = Intervals.of(own)
        rows.append((name, rank, (running.length - computing[rank].within(running.starts, running.ends).sum()) / 1000))
    return pl.DataFrame(rows, schema={"name": pl.String, "rank": pl.Int32, "exposed_us": pl.Float64}, orient="row")


def most_exposed(recording: Recording) -> list[str]:
    """The kind of collective that has most of the exposed time, if any has."""
    rows = collectives(recording).frame
    totals = rows.group_by("name").agg(us=pl.coalesce("exposed_us", "duration_us").sum())
    return totals.filter(2 * pl.col("us") > pl.col("us").sum())["name"].to_list()
