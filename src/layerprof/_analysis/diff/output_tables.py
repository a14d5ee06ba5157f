"""The `outputs` and `examples` tables of a comparison."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import polars as pl

from ..._model.columns import COLUMNS
from ..._model.recording import Recording
from ..._model.table import Table
from .accuracy import Accuracy, Example, Output
from .speed import by_example

OUTPUT_COLUMNS = [
    "name", "cosine", "sqnr_db", "max_abs_error", "top1_agreement_pct", "holds", "closeness", "part", "labels",
    "labels_changed", "top1_low_pct", "top1_high_pct",
]  # fmt: skip
EXAMPLE_COLUMNS = [
    "name", "cosine", "sqnr_db", "top1_agreement_pct", "a_us", "b_us", "a_label", "b_label", "metric", "text",
    "first_different_token", "divergence", "a_text", "b_text",
]  # fmt: skip


def outputs(accuracy: Accuracy) -> Table:
    frame = _frame([_output_row(each, each in accuracy.labelled()) for each in accuracy.outputs], OUTPUT_COLUMNS)
    brief = ["name", "closeness", "cosine", "sqnr_db", "holds", "part", "labels_changed", "labels", "max_abs_error"]
    return Table.of("outputs", frame, OUTPUT_COLUMNS, _with_values(frame, brief), "No outputs were compared.")


def examples(accuracy: Accuracy, sides: Sequence[Recording], texts: Mapping[str, str]) -> Table:
    """Those that changed most come first. Only the ones that were timed have times."""
    rows = [_example_row(each) | {"text": texts.get(each.name)} for each in accuracy.examples]
    frame = _frame(rows, EXAMPLE_COLUMNS).drop("a_us", "b_us").with_row_index("example")
    for letter, side in zip("ab", sides, strict=True):
        times = by_example(side["bursts"]).select(pl.col("example").fill_null(0).cast(pl.UInt32), "us")
        frame = frame.join(times.rename({"us": f"{letter}_us"}), on="example", how="left")
    # One with a fault has no figures.
    has_fault = pl.Series([not each.is_close and each.sqnr_db is None for each in accuracy.examples], dtype=pl.Boolean)
    frame = frame.sort("example").with_columns(is_sound=~has_fault)
    order = ["is_sound", "first_different_token", "metric", "top1_agreement_pct", "sqnr_db", "example"]
    brief = [
        "name", "first_different_token", "metric", "a_label", "b_label", "cosine", "text", "divergence", "a_us",
        "b_us", "top1_agreement_pct", "sqnr_db", "a_text", "b_text",
    ]  # fmt: skip
    ordered, lack = frame.sort(order, nulls_last=True), "No outputs were compared."
    return Table.of("examples", ordered, EXAMPLE_COLUMNS, _with_values(frame, brief), lack)


def _output_row(output: Output, has_labels: bool) -> dict[str, Any]:
    row = {**vars(output), "holds": output.kind, "labels": None}
    if labels := output.labels:
        low, high = labels.pct.interval or (None, None)
        row |= {"top1_agreement_pct": labels.pct.value, "top1_low_pct": low, "top1_high_pct": high}
        row |= {"labels": labels.count, "labels_changed": labels.changed} if has_labels else {}
    return row


def _example_row(example: Example) -> dict[str, Any]:
    row = vars(example) | {"name": example.name or "(the input)"}
    return row | asdict(example.generated) if example.generated else row


def _frame(rows: list[dict[str, Any]], columns: Sequence[str]) -> pl.DataFrame:
    return pl.DataFrame(
        [pl.Series(name, [_plain(row.get(name)) for row in rows], COLUMNS[name].dtype) for name in columns]
    )


def _plain(value: Any) -> Any:
    """Polars takes no enumeration for a text."""
    return str(value) if isinstance(value, str) else value


def _with_values(frame: pl.DataFrame, columns: Sequence[str]) -> list[str]:
    return [name for name in columns if frame[name].count()] or ["name"]
