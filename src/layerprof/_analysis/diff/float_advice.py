"""The quantised layers to leave in float."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from ..._model.recording import Recording
from ..._model.table import Table
from ..._runtimes import runtime
from . import layer_errors
from .accuracy import Closeness
from .compare import Comparison, aligned
from .layer_errors import LayerErrors

#: The advice lists enough layers to remove this share of the error's power.
REMOVED_SHARE = 0.9
#: A cost below this share of B's time cannot be told from none.
LEAST_COST_SHARE = 0.001
COLUMNS = ["name", "effect_db", "local_sqnr_db", "cost_us"]


@dataclass(frozen=True)
class Choice:
    """A quantised layer that could be left in float."""

    row: int
    #: The names to give the quantiser: the layer's own, and then any that must be left in float along with it.
    nodes: list[str]
    effect_db: float
    local_sqnr_db: float | None
    #: What all those nodes take in A, less what they take in B. It is 0 where they are slower in B.
    cost_us: float

    @property
    def name(self) -> str:
        return self.nodes[0]

    @property
    def noise(self) -> float:
        """The power of its error in the outputs, as a share of theirs. Those of several layers roughly add up."""
        return float(10 ** (-self.effect_db / 10))


@dataclass(frozen=True)
class Advice:
    table: Table
    #: To paste into the quantiser's call, where it takes names.
    code: str | None
    text: str
    #: For each, the aligned row that it is in.
    rows: list[int]


def ranking(a: Recording, b: Recording, errors: LayerErrors) -> list[Choice]:
    """B's quantised layers whose effect is known. The first removes the most noise for the time that it costs."""
    if not errors.rows:
        return []
    a_layers, b_layers = aligned(a, b)
    return _ranked(b, a_layers, b_layers.join(layer_errors.errors(errors.rows, b_layers), on="row", how="left"))


def nodes_of(choices: Sequence[Choice]) -> list[str]:
    return list(dict.fromkeys(node for choice in choices for node in choice.nodes))


def advice(comparison: Comparison) -> Advice | None:
    accuracy, (a, b) = comparison.accuracy, comparison.sides
    if (
        not accuracy
        or comparison.by_layers is None
        or accuracy.closeness is Closeness.SAME
        or layer_errors.have_other_weights(comparison.by_layers)
    ):
        return None
    ranked = _ranked(b, *comparison.layers)
    listed = _enough(ranked)
    if not listed:
        return None
    share = sum(each.noise for each in listed) / sum(each.noise for each in ranked)
    where = "" if a.manifest.runtime == b.manifest.runtime else ", which ran on another runtime"
    text = (
        f"These make about {share:.0%} of the error that was traced to quantised layers. The first removes the most "
        f"for its cost: keep as few as you need. The cost is a layer's time in A{where}, less that in B."
    )
    option, nodes = runtime(b.manifest.runtime).exclusion_option, nodes_of(listed)
    if option and len(nodes) > len(listed):
        text += " The names to paste include each layer's neighbours, without which it would still be quantised."
    if option:
        text += " Add them to any that you left out before. " + runtime(b.manifest.runtime).requantising(b.manifest)
    code = option and f"{option}={json.dumps(nodes, indent=4, ensure_ascii=False)}"
    frame = pl.DataFrame([{column: getattr(each, column) for column in COLUMNS} for each in listed])
    return Advice(Table.of("float", frame, COLUMNS, COLUMNS), code, text, [each.row for each in listed])


def _ranked(b: Recording, a_layers: pl.DataFrame, b_layers: pl.DataFrame) -> list[Choice]:
    """`b_layers` have their rows' errors."""
    saved_us: dict[int, float] = defaultdict(float)
    for sign, layers in ((1, a_layers), (-1, b_layers)):
        for row, time_us in layers.select("row", "weight_us").drop_nulls().iter_rows():
            saved_us[row] += sign * time_us
    unquantised_name = runtime(b.manifest.runtime).unquantised_name
    row_of = {
        unquantised_name(node): row
        for row, name, sources in b_layers.select("row", "name", "sources").iter_rows()
        for node in [name or "", *(sources or [])]
    }
    known = b_layers.filter(pl.col("effect_db").is_not_null(), pl.col("float_nodes").list.len() > 0).unique("row")
    choices = []
    for row, nodes, effect_db, local_db in known.select("row", "float_nodes", "effect_db", "local_sqnr_db").iter_rows():
        rows = {row, *(row_of[node] for node in nodes if node in row_of)}
        choices.append(Choice(row, nodes, effect_db, local_db, max(0.0, sum(saved_us[each] for each in rows))))
    least_us = LEAST_COST_SHARE * float(b_layers["weight_us"].sum()) or 1.0
    return sorted(choices, key=lambda each: (-each.noise / max(each.cost_us, least_us), each.row))


def _enough(ranked: Sequence[Choice]) -> list[Choice]:
    """The first choices that remove most of the noise, without any that they can spare."""
    lacking = REMOVED_SHARE * sum(each.noise for each in ranked)
    listed = []
    for choice in ranked:
        if lacking > 0:
            listed.append(choice)
            lacking -= choice.noise
    for choice in sorted(listed, key=lambda each: each.noise):
        if lacking + choice.noise <= 0:
            listed.remove(choice)
            lacking += choice.noise
    return listed
