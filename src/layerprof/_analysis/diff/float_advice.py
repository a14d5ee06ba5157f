"""The quantised layers to leave in float."""

import json
from dataclasses import dataclass

from ..._model.table import Table
from ..._runtimes import runtime
from . import layer_errors
from .accuracy import Closeness
from .compare import Comparison


@dataclass(frozen=True)
class Advice:
    """The quantised layers to leave in float."""

    table: Table
    #: To paste into the quantiser's call, where it takes names.
    code: str | None
    text: str
    #: For each, the aligned row that it is in.
    rows: list[int]


def advice(comparison: Comparison) -> Advice | None:
    accuracy, (a, b) = comparison.accuracy, comparison.sides
    if (
        not accuracy
        or comparison.by_layers is None
        or accuracy.closeness is Closeness.SAME
        or layer_errors.have_other_weights(comparison.by_layers)
    ):
        return None
    listed = layer_errors.to_leave_in_float(b, comparison.by_layers, comparison.layers[1])
    if not listed.height:
        return None
    option, columns = runtime(b.manifest.runtime).exclusion_option, ["name", "local_sqnr_db", "cost_us"]
    where = "" if a.manifest.runtime == b.manifest.runtime else ", which ran on another runtime"
    text = f"The cost is a layer's time in A{where}, less that in B. The worst comes first: keep as few as you need."
    if not layer_errors.blamed(comparison.by_layers).height:
        text = f"No layer stands out, so each of these would help only a little. {text}"
    if option:
        text += " Add them to any that you left out before. " + runtime(b.manifest.runtime).requantising(b.manifest)
    code = option and f"{option}={json.dumps(listed['name'].to_list(), indent=4, ensure_ascii=False)}"
    return Advice(Table.of("float", listed, columns, columns), code, text, listed["row"].to_list())
