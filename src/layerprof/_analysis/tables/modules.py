"""The `modules` table: the tree that the layers' names form."""

from collections import Counter
from dataclasses import dataclass, field

import polars as pl

from ..._model.columns import COLUMNS
from ..._model.errors import MissingData
from ..._model.recording import Recording, derived
from ..._model.schema import LayerKind
from ..._model.table import Table
from ..measures.times import has_layers_too_quick
from .layers import by_phase, has_phases, single_layers
from .ranges import framework_outside_ranges

ROOT = "(model)"
MOST_DEPTH = 64
PHASES = ("forward", "backward", "prefill", "decode")
MODULE_COLUMNS = [
    "name",
    "depth",
    "calls",
    "duration_us",
    "self_us",
    "share_pct",
    "parameter_bytes",
    "flops",
    "type",
    "layer_us",
    *(f"{phase}_us" for phase in PHASES),
]


@dataclass
class _Node:
    name: str
    parent: str | None
    depth: int
    type: str | None = None
    calls: int | None = None
    self_us: float = 0.0
    duration_us: float = 0.0
    layer_us: float = 0.0
    phase_us: Counter[str] = field(default_factory=Counter)
    parameter_bytes: int | None = None
    flops: float | None = None
    #: False for a layer with no time, and for what holds one.
    is_timed: bool = True
    children: list["_Node"] = field(default_factory=list)


def parent_name(name: str, separator: str) -> str:
    """The empty name is the root."""
    if name.count(separator) > MOST_DEPTH:
        return separator.join(name.split(separator, MOST_DEPTH)[:MOST_DEPTH])
    return name.rstrip(separator).rpartition(separator)[0]


class _Tree:
    def __init__(self, separator: str) -> None:
        self.separator = separator
        self.nodes = {"": _Node(ROOT, None, 0, calls=1)}

    def node(self, name: str, parent: str | None = None) -> _Node:
        if name not in self.nodes:
            above = self.node(parent_name(name, self.separator) if parent is None else parent)
            self.nodes[name] = _Node(name, above.name, above.depth + 1)
            above.children.append(self.nodes[name])
        return self.nodes[name]

    def module(self, path: str) -> _Node:
        """A module's path has dots, whatever divides the runtime's names."""
        if path not in self.nodes:
            above = parent_name(path, ".")
            self.module(above)
            self.node(path, above)
        return self.nodes[path]

    def totalled(self) -> list[_Node]:
        """Depth first, in the order of execution, each node holding the totals of those beneath it."""
        order, pending = [], [self.nodes[""]]
        while pending:
            order.append(pending.pop())
            pending += reversed(order[-1].children)
        for node in reversed(order):
            node.duration_us = node.self_us + sum(child.duration_us for child in node.children)
            node.is_timed &= all(child.is_timed for child in node.children)
            node.layer_us += sum(child.layer_us for child in node.children)
            for child in node.children:
                node.phase_us.update(child.phase_us)
            for figure in ("parameter_bytes", "flops"):
                known = [value for each in (node, *node.children) if (value := getattr(each, figure)) is not None]
                # Known zeros beside an unknown are no reason to say 0.
                is_whole = all(getattr(child, figure) is not None for child in node.children)
                setattr(node, figure, sum(known) if known and (any(known) or is_whole) else None)
        return order


@derived
def name_tree(recording: Recording) -> pl.DataFrame:
    """The table's columns, each node's `parent`, and its time in every phase, such as `optimizer_us`."""
    layers = single_layers(recording)
    if layers["name"].has_nulls() or (layers["duration_us"].has_nulls() and not has_layers_too_quick(recording)):
        raise MissingData("Some layers in this source have no name or no time. Save its table with those columns.")
    tree = _Tree(recording.manifest.separator)
    generation = recording.manifest.generation
    calls = pl.col("occurrence").n_unique()
    if generation:
        calls = pl.when(phase="decode").then(generation.new_tokens - 1).otherwise(1).sum()
    if recording.manifest.is_script:
        # A layer is summed over the calls of its model in a step.
        is_own = pl.col("kind") != LayerKind.GRADIENT
        calls = pl.col("runs").filter(is_own | ~is_own.any()).sum().round().cast(pl.Int64)
    by_name = layers.group_by("name", maintain_order=True).agg(
        pl.col("parent", "module", "type").first(),
        pl.col("parameter_bytes").max(),
        COLUMNS["flops"].combined(),
        COLUMNS["duration_us"].combined(),
        calls=calls,
    )  # fmt: skip
    stored = recording["modules"]
    for name, parent, module, kind, weights, flops, duration, count in by_name.iter_rows():
        if module and module == parent:
            tree.module(module)
        node = tree.node(name, parent)
        node.type, node.calls, node.flops, node.is_timed = kind, count, flops, duration is not None
        node.self_us = node.layer_us = duration or 0.0
        node.parameter_bytes = None if stored.height else weights
    by_phase = layers.group_by("name", "phase", maintain_order=True).agg(pl.col("duration_us").sum())
    for name, phase, duration in by_phase.iter_rows():
        tree.node(name).phase_us[phase] += duration
    # On an accelerator the layers' times are the device's, and a parent's time on the host overlaps them.
    if not recording.manifest.on_accelerator:
        for name, count, own_us in (
            framework_outside_ranges(recording).sort("module").select("module", "calls", "self_us").rows()
        ):
            node = tree.node(name)
            node.self_us, node.calls = node.self_us + own_us, max(1, round(count))
    seen = set(tree.nodes)
    for name, kind, weights in stored.iter_rows():
        if weights or name in tree.nodes:
            node = tree.node(name)
            node.type, node.parameter_bytes = kind, weights
    nodes = tree.totalled()
    schema = {name: COLUMNS[name].dtype for name in MODULE_COLUMNS if hasattr(nodes[0], name)} | {"parent": pl.String}
    frame = pl.DataFrame({name: [getattr(node, name) for node in nodes] for name in schema}, schema=schema)
    phases = {f"{phase}_us": phase for phase in nodes[0].phase_us if phase}
    frame = frame.with_columns(
        pl.Series(name, [node.phase_us[phase] for node in nodes], pl.Float64) for name, phase in phases.items()
    )
    # Another module may have used the weights of one that was never called, or called it where that cannot be seen.
    is_known = pl.Series([node.is_timed and (node.name in seen or not node.depth) for node in nodes])
    frame = frame.with_columns(pl.when(is_known).then(pl.col("duration_us", "self_us", "layer_us", *phases)))
    return frame.with_columns(share_pct=(100 * pl.col("layer_us") / pl.col("layer_us").first()).fill_nan(None))


def modules(recording: Recording) -> Table:
    tree = name_tree(recording)
    phases = [f"{phase}_us" for phase in PHASES if f"{phase}_us" in tree] if has_phases(recording) else []
    brief = ["name", "duration_us", *phases, "self_us", "share_pct", "calls", "parameter_bytes", "type", "flops"]
    return Table.of("modules", tree, MODULE_COLUMNS, brief)


def laid_out(recording: Recording) -> pl.DataFrame:
    """The nodes that take time, each with its `row`, its `level`, and its `start_us` within its parent's span.

    Where there are several phases, each has a tree of its own, of the time in its layers.
    """
    tree = name_tree(recording).with_row_index("row")
    tree = tree.with_columns(is_leaf=~pl.col("name").is_in(tree["parent"].drop_nulls().implode()))
    phases = by_phase(single_layers(recording).select("phase"))["phase"].drop_nulls().unique(maintain_order=True)
    times = {phase: f"{phase}_us" for phase in phases} if has_phases(recording) else {None: "duration_us"}
    parts = []
    for phase, column in times.items():
        nodes = tree.filter(pl.col(column) > 0).select(
            "row",
            "name",
            "parent",
            "type",
            "is_leaf",
            level="depth",
            duration_us=column,
            phase=pl.lit(phase, pl.String),
        )
        starts: list[float] = []
        filled: dict[str | None, float] = {}
        for name, parent, time in nodes.select("name", "parent", "duration_us").iter_rows():
            starts.append(filled.get(parent, 0))
            filled[name], filled[parent] = starts[-1], starts[-1] + time
        parts.append(nodes.with_columns(start_us=pl.Series(starts, dtype=pl.Float64)))
    return pl.concat(parts)


def parameter_bytes(recording: Recording) -> int | None:
    """Of the whole model."""
    try:
        return name_tree(recording)["parameter_bytes"][0] or None
    except MissingData:
        return None
