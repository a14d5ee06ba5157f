"""Makes a Trace from an XSpace's spans."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePath

import polars as pl

from ...._model.manifest import Manifest
from ...._model.schema import LayerKind, SpanKind
from ...._model.signatures import Signature, Signatures
from ...._model.trace import EVENTS, STEPS, SUBJECTS, Trace
from .labels import Label, Program
from .spans import Span
from .steps import Window

_SPAN_COLUMNS = ("kind", "name", "lane", "start_ns", "duration_ns", "correlation", "device", "stream")


def trace(
    manifest: Manifest,
    spans: list[Span],
    steps: list[Window],
    labels: list[Label],
    phase: pl.Expr,
    node_signatures: Iterable[tuple[int, Signature]] = (),
) -> Trace:
    """`labels` has one for each operator among the spans, and `node_signatures` refers to places in it."""
    signatures = Signatures()
    calls = _calls(labels, signatures)
    for place, signature in node_signatures:
        calls[place] = signatures.number(signature)
    return Trace(
        manifest,
        _events(spans, calls),
        _subjects(labels, phase, manifest.is_live),
        steps=_steps(steps),
        signatures=signatures,
    )


def _calls(labels: list[Label], signatures: Signatures) -> list[int | None]:
    """Each operator's signature, if it is an instruction. That is the same in every execution."""
    numbers = {label: signatures.number(label.signature) for label in dict.fromkeys(labels) if label.signature}
    return [numbers.get(label) for label in labels]


def _events(spans: list[Span], calls: list[int | None]) -> pl.DataFrame:
    """An operator's place among the operators is its subject, and its place in `calls`."""
    schema = {name: EVENTS[name] for name in _SPAN_COLUMNS}
    frame = pl.DataFrame({name: [getattr(span, name) for span in spans] for name in schema}, schema=schema)
    is_operator = pl.col("kind") == SpanKind.OPERATOR
    frame = frame.with_columns(subject=pl.when(is_operator).then(is_operator.cum_sum() - 1), holds=is_operator)
    return frame.with_columns(call=pl.Series(calls, dtype=EVENTS["call"]).gather(frame["subject"]))


def _subjects(labels: list[Label], phase: pl.Expr, is_live: bool) -> pl.DataFrame:
    """One for each execution. `phase` is given a `phase` column that is null where the program does not tell."""
    rows = {label: row for row, label in enumerate(dict.fromkeys(labels))}
    columns: dict[str, list[object]] = {
        "name": [label.name for label in rows],
        "type": [label.type for label in rows],
        "is_layer": [label.is_layer for label in rows],
        "phase": [label.phase for label in rows],
        "sources": [[source.path for source in label.sources] or None for label in rows],
        "modules": [label.modules or None for label in rows],
        "parent": ["/".join(label.scopes) if label.has_origin else None for label in rows],
        # A trace's paths are those of another machine.
        "location": [label.location if is_live else label.location and PurePath(label.location).name for label in rows],
    }
    # An instruction is one layer, summed over devices and over a loop's iterations. Two programs may share its name.
    if all(label.program for label in rows):
        programs: dict[str, dict[Program | None, int]] = defaultdict(dict)
        columns["occurrence"] = [
            programs[label.name].setdefault(label.program, len(programs[label.name])) for label in rows
        ]
    distinct = pl.DataFrame(columns, schema={column: SUBJECTS[column] for column in columns})
    distinct = distinct.with_columns(kind=pl.lit(LayerKind.NODE), phase=phase)
    return distinct[pl.Series([rows[label] for label in labels], dtype=pl.UInt32)]


def _steps(windows: list[Window]) -> pl.DataFrame:
    schema = {name: STEPS[name] for name in ("start_ns", "duration_ns")}
    return pl.DataFrame([(start, end - start) for start, end in windows], schema=schema, orient="row")
