"""The `memory` table: what is in use over a step, and which layers own it at the peak."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from layerprof_probe.protocol.amounts import size

from ..._model.errors import MissingData
from ..._model.recording import Recording
from ..._model.table import Table
from ..._model.topics import Missing
from ..text.advice import how_to_capture
from .layers import has_phases, single_layers
from .modules import ROOT, name_tree
from .summary import figures

MEMORY_COLUMNS = [
    "index", "name", "in_use_bytes", "retained_bytes", "live_at_peak_bytes", "type", "phase", "output_bytes",
    "allocated_bytes", "peak_bytes", "temp_bytes", "persistent_bytes",
]  # fmt: skip
#: A layer's figures are those of its middle step, and the peak is that of the highest.
NEAR_PEAK = 0.99
MOST_HOLDERS = 10
_HELD = "live_at_peak_bytes"


def memory(recording: Recording) -> Table:
    frame = single_layers(recording)
    if not frame.select(pl.coalesce("allocated_bytes", "output_bytes", "in_use_bytes").count()).item():
        how = how_to_capture(recording, Missing.MEMORY, "Profile the model with layerprof run.")
        raise MissingData(f"This source records no memory. {how}")
    return Table.of("memory", frame, MEMORY_COLUMNS, ["name", *MEMORY_COLUMNS[2:5], "allocated_bytes", "index"])


@dataclass(frozen=True)
class Peak:
    bytes: int
    #: The row in `layers` of the layer that reaches it, where that is known.
    row: int | None
    sentence: str
    #: The words of the sentence that name that layer.
    layer: str = ""


def peak(recording: Recording) -> Peak | None:
    most = figures(recording).peak_memory_bytes
    if not most:
        return None
    layers = single_layers(recording).with_row_index("row")
    stated = f"The peak is {size(most)} (excluding weights)"
    level, near = pl.col("in_use_bytes"), NEAR_PEAK * most
    if layers["live_at_peak_bytes"].count():
        # The block that made the peak is alive at it, and nothing allocated later is.
        highest = pl.max_horizontal(level, level.shift(fill_value=0) + pl.col("peak_bytes"))
        found = layers.filter(pl.col("live_at_peak_bytes") > 0, highest >= near).tail(1)
    else:
        found = layers.filter(level >= most).head(1)
    if not found.height:
        return Peak(most, None, f"{stated}. No layer is known to reach it.")
    layer = found.row(0, named=True)
    named = f"layer {layer['index']}" + (f", “{layer['name']}”" if layer["name"] else "")
    what = ", ".join(filter(None, [layer["type"], layer["phase"] if has_phases(recording) else None]))
    sentence = f"{stated}, inside {named}" + (f" ({what})." if what else ".")
    if layer["in_use_bytes"] is not None and layer["in_use_bytes"] < near:
        sentence += f" By the end of that layer, {size(layer['in_use_bytes'])} is in use."
    return Peak(most, layer["row"], sentence, named)


def _holders(recording: Recording, *conditions: pl.Expr) -> pl.DataFrame:
    return single_layers(recording).select("name", "phase", "location", _HELD).filter(pl.col(_HELD) > 0, *conditions)


def held_by_phase(recording: Recording) -> pl.DataFrame:
    """What is alive at the peak, by the `phase` that allocated it."""
    return _holders(recording).group_by("phase").agg(pl.col(_HELD).sum()).sort(-pl.col(_HELD), "phase")


def held_by_module(recording: Recording, *conditions: pl.Expr) -> pl.DataFrame:
    """The same by module, with its `row` in `modules` and its `phases`, at the deepest level that has few enough."""
    layers = _holders(recording, *conditions)
    try:
        tree = name_tree(recording).select("name", "parent").with_row_index("row")
    except MissingData:
        return layers.clear()
    parents = dict(tree.select("name", "parent").rows())
    paths = [_path(name, parents) for name in layers["name"]]
    chosen = [path[0] for path in paths]
    for depth in range(1, max(map(len, paths), default=0)):
        deeper = [path[min(depth, len(path) - 1)] for path in paths]
        if len(set(deeper)) > MOST_HOLDERS and len(set(chosen)) > 1:
            break
        chosen = deeper
    # A parent that is listed beside its children has only its own operators, and must not pass for all of it.
    above = {name for path, own in zip(paths, chosen, strict=True) for name in path[: path.index(own)]}
    phases = pl.col("phase").filter(pl.lit(has_phases(recording))).drop_nulls().unique(maintain_order=True)
    totals = layers.with_columns(name=pl.Series(chosen, dtype=pl.String)).group_by("name")
    location = pl.when(pl.col("location").n_unique() == 1).then(pl.col("location").first())
    held = totals.agg(pl.col(_HELD).sum(), phases=phases, location=location).join(tree, on="name", how="left")
    inside = layers.select(_HELD, name=pl.Series(paths, dtype=pl.List(pl.String))).explode("name")
    whole = inside.filter(pl.col("name").is_in(list(above))).group_by("name").agg(with_children=pl.col(_HELD).sum())
    held = held.join(whole, on="name", how="left").with_columns(module="name")
    own_name = pl.when(pl.col("name").is_in(list(above))).then(pl.format("{}, outside its children", "name"))
    held = held.with_columns(name=own_name.otherwise("name")).sort(-pl.col(_HELD), "row")
    if held.height <= MOST_HOLDERS:
        return held
    rest = held.slice(MOST_HOLDERS - 1)
    others = rest.select(pl.col(_HELD).sum(), name=pl.lit(f"{rest.height:,} others"))
    return pl.concat([held.head(MOST_HOLDERS - 1), others], how="diagonal")


def unowned(recording: Recording) -> str:
    """Where the layers' holdings fall short of the peak, the words that say so."""
    most, held = figures(recording).peak_memory_bytes or 0, int(_holders(recording)[_HELD].sum())
    return f"{size(most - held)} more belongs to no layer." if held < NEAR_PEAK * most else ""


def _path(name: str, parents: Mapping[str, str | None]) -> list[str]:
    """The modules around a layer, outermost first. One with none around it but the model stands for itself."""
    around = []
    above = parents.get(name)
    while above and above != ROOT:
        around.append(above)
        above = parents.get(above)
    return around[::-1] or [name]
