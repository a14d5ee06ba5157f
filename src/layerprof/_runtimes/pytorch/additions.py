"""What the probe knows about operators that PyTorch's profiler does not record, as attributes of their calls."""

from collections.abc import Sequence
from typing import Any

import msgspec
import polars as pl

from layerprof_probe.runtimes.pytorch import STOP, Instrument

from ..._model.schema import SpanKind, SpanKinds, numbered
from ..._model.signatures import Signature
from ..._model.trace import Trace, end_ns, named

#: The shapes of packed weights; the operators in a generated kernel; and a call that did no work.
PACKED, MEMBERS, STOPPED = "packed", "members", "stopped"
_TAKES_PACKED = r"^quantized::(conv|linear|quantized_)|^aten::quantized_(lstm|gru)$"
#: These save their inputs for the backward pass before they compute.
_SAVES_FIRST = r"^aten::((add|badd)?b?mm|convolution)$"


def add_to(trace: Trace, instruments: Sequence[Instrument], called: pl.Series) -> None:
    """`called` has the instrument of each subject."""
    events = numbered(trace.events, "row").with_columns(end_ns)
    marks = events.filter(kind=SpanKind.MODULE)
    marks = marks.with_columns(instrument=called.gather(marks["subject"])).sort("start_ns")
    takers = events.filter(named(events, _TAKES_PACKED)).drop_nulls("call").sort("start_ns")
    owners = takers.select("row", "call", "start_ns").join_asof(marks.select("start_ns", "instrument"), on="start_ns")
    added = [
        (row, _with(trace, call, {PACKED: instruments[number].packed}))
        for row, call, _, number in owners.drop_nulls().rows()
    ]
    added += [(row, _with(trace, call, {STOPPED: True})) for row, call in _stopped(events)]
    changes = pl.DataFrame(added, schema={"row": pl.Int32, "call": pl.Int32}, orient="row")
    events = events.update(changes, on="row").filter(pl.col("name") != STOP)
    trace.events = pl.concat([events, _generated(trace, marks, instruments)], how="diagonal").drop("row", "end_ns")


def _with(trace: Trace, call: int, attributes: dict[str, Any]) -> int:
    own = trace.signatures.distinct[call]
    return trace.signatures.number(msgspec.structs.replace(own, attributes=own.attributes | attributes))


def _stopped(events: pl.DataFrame) -> list[tuple[Any, ...]]:
    """Checkpointing stops its recomputation by an exception, once it has the last tensor that it needs."""
    products = events.filter(named(events, _SAVES_FIRST)).drop_nulls("call").sort("start_ns")
    stops = events.filter(name=STOP).select("start_ns").sort("start_ns")
    around = stops.join_asof(products.select("start_ns", "end_ns", "row", "call"), on="start_ns")
    return around.filter(pl.col("start_ns") < pl.col("end_ns")).select("row", "call").rows()


def _generated(trace: Trace, marks: pl.DataFrame, instruments: Sequence[Instrument]) -> pl.DataFrame:
    """An operator for each call of a generated kernel, which the profiler does not see."""
    known = {number: each for number in marks["instrument"].unique() if (each := instruments[number]).members}
    calls = {
        number: trace.signatures.number(Signature(input_types=each.members[0][2], attributes={MEMBERS: each.members}))
        for number, each in known.items()
        if each.members
    }
    names = {number: each.type for number, each in known.items()}
    return marks.filter(pl.col("instrument").is_in(list(known))).select(
        "lane",
        "start_ns",
        "duration_ns",
        kind=pl.lit(SpanKind.OPERATOR, SpanKinds),
        name=pl.col("instrument").replace_strict(names, return_dtype=pl.String).cast(pl.Categorical),
        call=pl.col("instrument").replace_strict(calls, return_dtype=pl.Int32),
    )
