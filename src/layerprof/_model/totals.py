"""A source that has only totals by name, as the summaries that tools print have."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from . import kernel_names
from .manifest import Manifest
from .schema import DEVICE_KINDS, SCHEMAS, LayerKind, SpanKind
from .trace import Trace


class Total(NamedTuple):
    name: str
    kind: SpanKind
    calls: int
    duration_ns: int


def kind_of_work(name: str) -> SpanKind:
    word = name.lower().removeprefix("[cuda ")
    return (
        SpanKind.COPY
        if word.startswith("memcpy")
        else SpanKind.MEMSET
        if word.startswith("memset")
        else SpanKind.KERNEL
    )


def trace_of_totals(manifest: Manifest, totals: Sequence[Total]) -> Trace:
    """The types of layer are the operators or, with none, the device's work. Ranges nest, so they never are."""
    operators = [each for each in totals if each.kind is SpanKind.OPERATOR]
    work = [each._replace(name=kernel_names.short(each.name)) for each in totals if each.kind in DEVICE_KINDS]
    types = pl.DataFrame(operators or work, schema=SCHEMAS["totals"], orient="row")
    types = types.group_by("name", maintain_order=True).agg(pl.col("calls", "duration_ns").sum())
    side = "device_ns" if manifest.on_accelerator else "host_ns"
    subjects = types.select("name", pl.col("duration_ns").alias(side), type="name", count="calls")
    return Trace(
        manifest,
        subjects=subjects.with_columns(kind=pl.lit(LayerKind.TOTAL)),
        totals=pl.DataFrame(totals, schema=SCHEMAS["totals"], orient="row"),
    )
