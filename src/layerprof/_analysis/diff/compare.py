"""Two profiles side by side: the aligned rows, the whole, and reasons for care."""

from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any

import msgspec
import numpy as np
import polars as pl

from layerprof_probe.protocol.notes import Note

from ..._model.categories import PRODUCTS
from ..._model.columns import COLUMNS, known_sum
from ..._model.errors import InputError
from ..._model.kernel_names import short
from ..._model.recording import Recording
from ..._model.schema import LayerKind
from ..._model.table import Table
from ..measures.times import has_layers_too_quick, layer_samples
from ..tables import summary
from ..tables.catalogue import check_measured
from ..tables.layers import all_layers, contents, is_quantised
from ..tables.modules import ROOT, parameter_bytes, parent_name
from ..text import comparison_notes as text
from . import output_tables, script_parts, speed, verdicts, windows
from .accuracy import Accuracy, Basis, Checked
from .align import WAYS, align
from .conditions import differences
from .layer import listed
from .layer_errors import errors, has_quantised_weights
from .script_parts import Part
from .speed import Speed

DIFF_COLUMNS = [
    "name", "a_layers", "b_layers", "a_us", "b_us", "delta_us", "verdict", "change_pct", "adjusted_pct", "matched_by",
    "category", "phase", "changes", "a_bytes", "b_bytes", "delta_bytes", "a_flops", "b_flops", "delta_flops",
    "a_shapes", "b_shapes", "a_precision", "b_precision", "a_kernels", "b_kernels", "a_calls", "b_calls",
]  # fmt: skip
COMPARE_COLUMNS = [*DIFF_COLUMNS, "sqnr_db", "local_sqnr_db"]
#: Below this share of time matched on both sides, the models are taken to be unrelated.
RELATED_PCT = 30
#: Below this, a side's FLOPs are only a part of its work, and cannot be compared as a total.
WHOLE_COVERAGE_PCT = 95


@dataclass(frozen=True)
class Comparison:
    sides: tuple[Recording, Recording]
    table: Table
    #: The rows by layer, which the rules are about. None for unrelated models.
    by_layers: pl.DataFrame | None
    #: Each side's share of time that was matched, excluding inserted layers.
    matched_pct: tuple[float, float]
    speed: Speed | None
    notes: list[Note]
    #: Each side's layers, with the `row` that each is in. Empty where they were not asked for.
    layers: list[pl.DataFrame]
    #: Empty for profiles that were not made by one comparison.
    checked: Checked
    #: The files that the sides were read from.
    files: tuple[str, str] | None = None

    @property
    def accuracy(self) -> Accuracy | None:
        return self.checked.accuracy

    @property
    def missing_output_pct(self) -> float | None:
        """How much less output B makes, if that is enough to explain a change in time."""
        share = self.checked.output_share
        return 100 * (1 - share) if share is not None and share < 1 - verdicts.LEAST_WHOLE_CHANGE else None

    @property
    def is_per_call(self) -> bool:
        return bool(self.layers) and self.layers[0]["calls"].count() > 0

    @cached_property
    def figures(self) -> list[dict[str, Any]]:
        if not self.layers:
            return [dict.fromkeys(summary.SUMMARY_COLUMNS) | {"layers": None, "parameter_bytes": None}] * 2
        found = []
        for side, layers in zip(self.sides, self.layers, strict=True):
            own: dict[str, Any] = {"layers": int(layers["count"].sum()), "parameter_bytes": parameter_bytes(side)}
            if self.is_per_call:
                own |= {"layer_sum_us": layers["duration_us"].sum(), "flops": None}
            found.append(asdict(summary.figures(side)) | own)
        return found

    @cached_property
    def script_parts(self) -> list[Part]:
        a, b = self.sides
        if self.checked.parts or not (a.manifest.is_script and b.manifest.is_script):
            return self.checked.parts
        return script_parts.of_runs([a], [b])

    @property
    def were_timed_together(self) -> bool:
        return speed.were_timed_together(*self.sides)


def aligned(a: Recording, b: Recording) -> list[pl.DataFrame]:
    """Each side's layers, with the `row` that each is in, and how that was `matched_by`."""
    layers = [all_layers(side) for side in (a, b)]
    for recording, frame in zip((a, b), layers, strict=True):
        check_measured(recording)
        if not frame.height or (frame["duration_us"].has_nulls() and not has_layers_too_quick(recording)):
            raise InputError(
                f"{recording.manifest.model} has no layer times to compare. Give a profile or a trace that has."
            )
    layers = [frame.hstack(contents(side).select("kernels")) for side, frame in zip((a, b), layers, strict=True)]
    if windows.calls_differ((a, b), layers):
        layers = [windows.per_call(frame) for frame in layers]
    else:
        layers = [frame.with_columns(calls=pl.lit(None, pl.Int64)) for frame in layers]
    groups = align(listed(layers[0]), listed(layers[1]), same_form=a.manifest.runtime == b.manifest.runtime)
    ways = pl.Series("matched_by", [group.matched_by for group in groups], pl.String)
    for side in range(2):
        places = dict(sorted((place, number) for number, group in enumerate(groups) for place in group.sides[side]))
        row = pl.Series("row", list(places.values()), pl.Int64)
        layers[side] = layers[side].with_columns(row, ways.gather(row), weight_us=pl.coalesce("duration_us", "raw_us"))
    return layers


def checked_of(a: Recording, b: Recording) -> Checked:
    """What `compare` saved, if these are its A and its B."""
    if b.manifest.comparison is None or not speed.are_sides_of_one_comparison(a, b):
        return Checked()
    try:
        return msgspec.convert(b.manifest.comparison, Checked)
    except msgspec.ValidationError as error:
        raise InputError(f"The comparison saved with {b.manifest.model} is damaged ({error}). Run it again.") from None


def compare(a: Recording, b: Recording, by: str) -> Comparison:
    if a.manifest.comparison and speed.are_sides_of_one_comparison(a, b) and not a["steps"].height:
        raise InputError("These are the two sides of a comparison, with B first. Give its a.lprof first.")
    checked, pace = checked_of(a, b), speed.between(a, b)
    accuracy = checked.accuracy
    if speed.are_sides_of_one_comparison(a, b) and not a["steps"].height:
        table = output_tables.outputs(accuracy) if accuracy else speed.table(pace)
        notes = [*differences(a, b), *_of_inputs(accuracy, []), *_evidence(a, b, 0, pace, checked)]
        return Comparison((a, b), table, None, (0, 0), pace, notes, [], checked)
    layers = aligned(a, b)
    found = errors(accuracy.layers.rows if accuracy and accuracy.layers else [], layers[1])
    layers = [frame.join(found, on="row", how="left", maintain_order="left") for frame in layers]
    matched = tuple(_matched_pct(frame) for frame in layers)
    notes = differences(a, b)
    if layers[0]["calls"].count():
        notes.append(text.times_per_call())
    if found.height and has_quantised_weights(layers[1]):
        notes.append(text.errors_by_channel())
    totals = any((frame["kind"] == LayerKind.TOTAL).any() for frame in layers)
    related = max(matched) >= RELATED_PCT and not totals
    by_layers = _rows((a, b), layers) if related else None
    if by_layers is None:
        notes.insert(0, text.only_totals() if totals else text.models_unrelated())
    if by_layers is None or by == "categories":
        rows = _rows((a, b), _regrouped(layers, [frame["category"] for frame in layers], "category"))
    elif by == "modules":
        modules = _modules((a, b), layers, by_layers)
        rows = _rows((a, b), _regrouped(layers, [modules.gather(frame["row"]) for frame in layers], "module"))
    else:
        rows = by_layers
    phase = ["phase"] if rows["phase"].drop_nulls().n_unique() > 1 else []
    closeness = ["local_sqnr_db", "sqnr_db"] if accuracy else []
    brief = ["name", "delta_us", "verdict", *phase, *closeness, "a_us", "b_us", "matched_by", "change_pct", "changes"]
    name, columns = ("compare", COMPARE_COLUMNS) if accuracy else ("diff", DIFF_COLUMNS)
    table = Table.of(name, rows.sort(-pl.col("delta_us").abs(), "row", nulls_last=True), columns, brief)
    notes += _of_inputs(accuracy, layers) + _evidence(a, b, rows.filter(verdict="unsure").height, pace, checked)
    return Comparison((a, b), table, by_layers, (matched[0], matched[1]), pace, notes, layers, checked)


def _matched_pct(layers: pl.DataFrame) -> float:
    own = layers.filter(pl.col("matched_by").ne_missing("inserted"))
    matched, whole = own.select(
        known=pl.col("weight_us").filter(pl.col("matched_by").is_in(WAYS)).sum(), whole=pl.col("weight_us").sum()
    ).row(0)
    return 100 * matched / whole if whole else 100.0


def _regrouped(layers: list[pl.DataFrame], labels: list[pl.Series], way: str) -> list[pl.DataFrame]:
    numbers = {label: number for number, label in enumerate(pl.concat(labels).unique(maintain_order=True))}
    return [
        frame.with_columns(
            label=label, row=label.replace_strict(numbers, return_dtype=pl.Int64), matched_by=pl.lit(way)
        )
        for frame, label in zip(layers, labels, strict=True)
    ]


def _modules(sides: tuple[Recording, Recording], layers: list[pl.DataFrame], rows: pl.DataFrame) -> pl.Series:
    """For each aligned row, the lowest module that holds all of it, so that no fused time is split."""
    names: dict[int, str] = dict.fromkeys(rows.filter(matched_by="inserted")["row"], "(inserted)")
    for side in _user_first(layers):
        separator = sides[side].manifest.separator
        for row, members, parents in layers[side].group_by("row").agg("name", "parent").iter_rows():
            holders = [
                (parent_name(name or "", separator) if parent is None else parent).split(separator)
                for name, parent in zip(members, parents, strict=True)
            ]
            names.setdefault(row, separator.join(_shared_start(holders)) or ROOT)
    return pl.Series([names[row] for row in range(len(names))])


def _shared_start(paths: list[list[str]]) -> list[str]:
    return [level[0] for level in takewhile(lambda level: len(set(level)) == 1, zip(*paths, strict=False))]


def _user_first(layers: list[pl.DataFrame]) -> list[int]:
    """The side whose names are module paths, if only one's are, names the rows."""
    return sorted(range(2), key=lambda side: not (layers[side]["kind"] == LayerKind.MODULE).any())


def _side(layers: pl.DataFrame, letter: str) -> pl.DataFrame:
    def of_main_layer(name: str) -> pl.Expr:
        """The one with the most work, since which takes longest can change from run to run."""
        is_product = pl.col("category").is_in(PRODUCTS).fill_null(False)
        work = pl.col("flops").fill_null(0) * (pl.col("flops").null_count() == 0)
        return pl.col(name).sort_by(is_product, work, "weight_us", descending=True, nulls_last=True).first()

    known_us = pl.col("weight_us").filter(pl.col("flops").is_not_null()).sum()
    frame = layers.group_by("row").agg(
        pl.col("matched_by").first(),
        *map(of_main_layer, ("category", "precision", "type")),
        phase=pl.when(pl.col("phase").n_unique() == 1).then(pl.col("phase").first()),
        name=of_main_layer("label" if "label" in layers else "name"),
        layers="name",
        us=COLUMNS["duration_us"].combined(),
        bytes=COLUMNS["allocated_bytes"].combined(),
        flops=pl.when(100 * known_us >= WHOLE_COVERAGE_PCT * pl.col("weight_us").sum()).then(
            known_sum(pl.col("flops"))
        ),
        shapes=of_main_layer("output_shapes"),
        calls=of_main_layer("calls"),
        sqnr_db=pl.col("sqnr_db").min(),
        local_sqnr_db=pl.col("local_sqnr_db").min(),
        kernels=pl.col("kernels").explode().drop_nulls().unique().sort(),
    )
    names = {name: short(name) for name in frame["kernels"].explode().drop_nulls().unique()}
    kernels = pl.col("kernels").list.eval(pl.element().replace(names)).list.unique().list.sort()
    frame = frame.with_columns(kernels=pl.when(pl.col("kernels").list.len() > 0).then(kernels))
    return frame.rename(lambda name: name if name == "row" else f"{letter}_{name}")


def _rows(sides: tuple[Recording, Recording], layers: list[pl.DataFrame]) -> pl.DataFrame:
    rows = _side(layers[0], "a").join(_side(layers[1], "b"), on="row", how="full", coalesce=True).sort("row")
    has = {letter: pl.col(f"{letter}_layers").is_not_null() for letter in "ab"}
    both = rows.filter(has["a"], has["b"])["row"]
    found = verdicts.of_rows(
        *(_by_process(side, frame, rows.height)[:, both] for side, frame in zip(sides, layers, strict=True))
    )
    judged = pl.DataFrame(
        {
            "row": both,
            "verdict": pl.Series(found.verdicts, dtype=pl.String),
            "adjusted_pct": 100 * found.changes,
            "unadjusted_pct": 100 * found.unadjusted,
            "high_pct": 100 * found.highs,
            "least_pct": 100 * found.least,
            "is_real": found.are_real,
        }
    )
    letters = ["ab"[side] for side in _user_first(layers)]

    def delta(what: str) -> pl.Expr:
        return pl.col(f"b_{what}") - pl.col(f"a_{what}")

    differs = {"memory": delta("bytes") != 0, "flops": delta("flops").abs() > 0.01 * pl.col("a_flops")}
    differs |= {name: pl.col(f"a_{name}") != pl.col(f"b_{name}") for name in ("shapes", "precision", "kernels")}
    if sides[0].manifest.runtime == sides[1].manifest.runtime and "label" not in layers[0]:
        differs["type"] = pl.col("a_type") != pl.col("b_type")
    return (
        rows.join(judged, on="row", how="left", maintain_order="left")
        .with_columns(
            pl.col("adjusted_pct", "unadjusted_pct", "high_pct").fill_nan(None),
            *(
                pl.coalesce(f"{letter}_{name}" for letter in letters).alias(name)
                for name in ("name", "category", "phase", "matched_by", "sqnr_db", "local_sqnr_db")
            ),
            *(
                pl.when(has[letter]).then(f"{letter}_{what}").otherwise(0).alias(f"{letter}_{what}")
                for letter in "ab"
                for what in ("us", "bytes", "flops")
            ),
            pl.col("a_layers", "b_layers").fill_null([]),
            verdict=pl.when(~has["a"])
            .then(pl.lit("added"))
            .when(~has["b"])
            .then(pl.lit("removed"))
            .when(pl.col("a_us").is_null() | pl.col("b_us").is_null())
            .then(pl.lit("unsure"))
            .when(pl.col("verdict") == "unsure", all(side.manifest.is_script for side in sides))
            .then(_far_apart())
            .otherwise("verdict"),
            changes=pl.concat_list(
                pl.when(test).then(pl.lit(name)) for name, test in differs.items()
            ).list.drop_nulls(),
        )
        .with_columns(delta_us=delta("us"), delta_bytes=delta("bytes"), delta_flops=delta("flops"))
        .with_columns(change_pct=pl.when(pl.col("a_us") > 0).then(100 * pl.col("delta_us") / pl.col("a_us")))
    )


def _far_apart() -> pl.Expr:
    """A layer is noisier than a step, so it must be further apart, and large."""
    a, b, times = pl.col("a_us"), pl.col("b_us"), 1.5 * verdicts.FAR_APART
    is_large = (a - b).abs() > 0.05 * pl.max_horizontal(a.sum(), b.sum())
    slower = pl.when(is_large, b > times * a).then(pl.lit("slower"))
    return slower.when(is_large, a > times * b).then(pl.lit("faster")).otherwise(pl.lit("unsure"))


def _by_process(recording: Recording, layers: pl.DataFrame, rows: int) -> verdicts.Matrix:
    """Each row's time in each process: the lower quartile of its steps, since interference only ever adds time."""
    time = pl.col("ns").mean() if recording.manifest.steps_differ else pl.col("ns").quantile(0.25, "linear")
    times = (
        layer_samples(recording)
        .group_by("process", "layer")
        .agg(time)
        .join(layers.select("layer", "row", "ran"), on="layer")
        .sort("process", "layer")
    )
    process = times["process"].rank("dense").to_numpy() - 1
    matrix = np.zeros((process.max() + 1, rows))
    np.add.at(matrix, (process, times["row"].to_numpy()), (times["ns"].clip(0) * times["ran"] / 1000).to_numpy())
    return matrix


def is_any_quantised(layers: list[pl.DataFrame]) -> bool:
    return any(frame.select(is_quantised().any()).item() for frame in layers)


def _of_inputs(accuracy: Accuracy | None, layers: list[pl.DataFrame]) -> list[Note]:
    basis = accuracy and accuracy.basis
    if basis is Basis.RANDOM:
        return [text.random_inputs_for_quantised() if is_any_quantised(layers) else text.random_inputs()]
    return [text.own_inputs_for_quantised()] if basis is Basis.OWN and is_any_quantised(layers) else []


def _evidence(a: Recording, b: Recording, unsure_rows: int, pace: Speed | None, checked: Checked) -> list[Note]:
    """What would make unsure verdicts sure."""
    if not unsure_rows and (pace is None or pace.verdict != "unsure"):
        return []
    is_paired = speed.were_timed_together(a, b)
    fewest = min(side["steps"]["process"].n_unique() or side["bursts"]["process"].n_unique() for side in (a, b))
    if fewest >= verdicts.FEWEST_PROCESSES:
        return [text.more_processes_would_help(2 * fewest, is_paired)]
    if any(side.manifest.is_script or not side.manifest.is_live for side in (a, b)):
        return [text.one_run_a_side()]
    return [text.live_models_share_a_process() if checked.is_live else text.too_few_processes(is_paired)]
