"""A diagnosis in progress: one profile, the findings so far, and the time that none of them has claimed."""

import math
import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import polars as pl

from layerprof_probe.protocol.messages import Usage
from layerprof_probe.protocol.notes import Note
from layerprof_probe.protocol.options import DECLARED, flag

from ..._costs import peaks
from ..._model.categories import GENERATED, PRODUCTS
from ..._model.kernel_names import GRADIENT, GRAPH_LAUNCH, SMALL_WEIGHTS
from ..._model.recording import Recording
from ..._model.schema import LayerKind, SpanKind
from ..._model.situation import LESS_WORK, Advice, Situation
from ..._model.topics import FindingKind
from ..._model.trace import named
from ..measures import device
from ..tables.idle import idle_times
from ..tables.layers import is_quantised, precision
from ..tables.roofline import layer_roofline
from ..tables.summary import figures
from ..text.advice import at_line, for_finding, near_line
from ..text.evidence import Basis
from .finding import Finding, NamedLayer

MOST_NAMED = 20
#: What could win less of a step than this, in percent, cannot matter.
LEAST_PCT = 5
SHARED_CORE_PCT = 20
#: Past this, a share of the layers' and the framework's time is no share of a step.
MOST_MISMATCH = 0.1
#: A noisy machine leaves less than this of a script's step, or of its models' time, in no layer.
REMAINDER_PCT = 20
#: From this share, time for which work was queued is left out of the step.
QUEUED_PCT = 25
CONVERTS_TO_INTEGERS = (pl.col("category") == "conversion") & pl.col("type").str.contains("(?i)quant")
#: An embedding of which a batch reads under a quarter.
_IS_LARGE_TABLE = (pl.col("category") == "embedding") & (
    pl.col("parameter_bytes") > 4 * pl.col("output_bytes").fill_null(0)
)
_NOT_FOR_COMPARE = ("processes", "timeout")
#: Its examples give the inputs, and it chooses the runtime.
_NOT_FOR_TUNE = (*_NOT_FOR_COMPARE, "runs", "warmup", "input", "example", "sequence_length", "runtime")


class Diagnosis:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.manifest = recording.manifest
        self.summary = figures(recording)
        self.findings: list[Finding] = []
        every = layer_roofline(recording)
        #: With those that are inferred from kernels' names, but without other work that is in no layer.
        self.all_layers = every.filter((pl.col("kind") != LayerKind.UNATTRIBUTED) | pl.col("inferred"))
        #: Those that no finding has claimed.
        self.layers = self.all_layers.drop_nulls("duration_us")
        layers_us = total_us(every)
        self.step_us: float = self.summary.step_us or layers_us or 1
        self.basis = self._basis()
        between_us = 0 if self.manifest.on_accelerator else self.summary.framework_us or 0
        #: What the script queues outside its models, as far as its own time cannot hold the wait for that.
        self.eager_us = max(0.0, (self.manifest.eager_us or 0) - (self.summary.code_us or 0))
        #: What the layers' times are divided by, to make them parts of a step.
        self.overlap = self._overlap(layers_us + between_us)
        if self.basis is Basis.STEP and not self.manifest.is_script and abs(self.overlap - 1) > MOST_MISMATCH:
            self.basis = Basis.MEASURED
        #: The time between layers that no finding has claimed.
        self.framework_us: float = between_us / self.overlap
        #: The rank that the others wait for, once a finding has said so.
        self.straggler: int | None = None
        self._leave_out_queued_time()

    def _basis(self) -> Basis:
        if self.manifest.activity:
            return Basis.ACTIVITY
        if self.summary.latency_us:
            return Basis.STEP
        return Basis.TRACED_STEP if self.summary.traced_us else Basis.LAYER_TIME

    def _overlap(self, measured_us: float) -> float:
        """Layers that run at once add up to more than they take. On a busy machine, whose pauses the layers' trimmed
        means leave out, they add up to less, and a finding's bound must allow for that."""
        in_models_us = self.step_us - (self.summary.data_us or 0) - (self.summary.code_us or 0) - self.eager_us
        if self.manifest.upper_bounds and in_models_us > 0:
            return max(1.0, measured_us / in_models_us)
        if self.manifest.is_script and 100 * measured_us <= (100 - REMAINDER_PCT) * in_models_us:
            return 1
        if self.summary.latency_us and not self.manifest.on_accelerator and min(measured_us, in_models_us) > 0:
            return measured_us / in_models_us
        return max(1.0, measured_us / (self.summary.busy_us or self.step_us))

    def _leave_out_queued_time(self) -> None:
        """A device that has work and does not start it is busy with what the trace cannot see, such as earlier work."""
        if device.has_device_clock(self.recording) and self.is_one_traced_step and not self.manifest.start_up:
            queued = float(idle_times(self.recording).filter(cause="queued", is_pause=True)["duration_us"].sum())
            if QUEUED_PCT <= self.pct(queued) < 100:
                self.step_us -= queued
                self.basis = Basis.UNQUEUED_STEP

    @property
    def is_one_traced_step(self) -> bool:
        is_imported = not self.manifest.is_live and bool(self.summary.traced_us)
        return is_imported and self.summary.steps <= self.summary.ranks

    def time_us(self, layers: pl.DataFrame) -> float:
        return total_us(layers) / self.overlap

    def pct(self, time_us: float) -> float:
        return 100 * time_us / self.step_us

    def pct_of(self, layers: pl.DataFrame) -> float:
        return self.pct(self.time_us(layers))

    def claim(
        self,
        kind: FindingKind,
        evidence: Note,
        cost_us: float,
        layers: pl.DataFrame | None = None,
        least_pct: float = LEAST_PCT,
        advice: Advice | None = None,
        gain_us: float | None = None,
        location: str | None = None,
    ) -> bool:
        """Adds a finding unless it is too small to matter, and says whether it did.

        Its layers, and their part of the time between layers, are then no other finding's.
        """
        if math.isnan(cost_us) or self.pct(cost_us) < least_pct:
            return False
        if layers is None:
            layers = self.layers.clear()
        self.layers = self.layers.join(layers, on="layer", how="anti", maintain_order="left")
        cost_us = min(cost_us + self._claim_surroundings(layers), self.step_us)
        advice, location = advice or self.advice(kind, layers), location or self._main_location(layers)
        self.add(kind, evidence, advice, slowest(layers), self.pct(cost_us), cost_us, None, gain_us, location)
        return True

    def add(
        self,
        kind: FindingKind,
        evidence: Note,
        advice: Advice,
        layers: list[NamedLayer],
        stake_pct: float,
        cost_us: float | None = None,
        cost_bytes: int | None = None,
        gain_us: float | None = None,
        location: str | None = None,
    ) -> None:
        """Adds a finding, and takes no time from the others. `location` is where its time is spent."""
        has_remedy, text = advice is not LESS_WORK, advice.text
        if advice.role:
            location = self.situation.usage.lines.get(advice.role)
            text = at_line(text, location)
        elif (
            has_remedy
            and not advice.is_for_tune
            and not any([location] == names for names in evidence.subjects.values())
        ):
            text = near_line(text, location)
        # A core that was shared makes every time too long.
        is_trusted = advice.has_known_gain and (self.manifest.core_wait_pct or 0) < SHARED_CORE_PCT
        gain_us = min(gain_us, cost_us) if is_trusted and gain_us and gain_us > 0 and cost_us else None
        figures = (stake_pct, cost_us, cost_bytes, gain_us, location, has_remedy)
        self.findings.append(Finding(kind, evidence, text, self._command(advice), layers, *figures))

    def _main_location(self, layers: pl.DataFrame) -> str | None:
        """The line that has most of the layers' time, if any has."""
        line = most_time(layers, "location")
        return line if line and 2 * total_us(layers.filter(location=line)) > total_us(layers) else None

    def _claim_surroundings(self, layers: pl.DataFrame) -> float:
        """With a layer goes the time to call it and to free its memory, which is between layers."""
        share_of_calls = _share(calls(layers), calls(self.layers))
        share_of_time = _share(self.time_us(layers), self.time_us(self.layers))
        claimed_us = max(share_of_calls, share_of_time) * self.framework_us
        self.framework_us -= claimed_us
        return claimed_us

    def take_framework_time(self) -> float:
        """All that is left of the time between layers, which is then no other finding's."""
        taken_us = self.framework_us
        self.framework_us = 0
        return taken_us

    def take_from(self, parts: pl.DataFrame) -> None:
        """Takes a `duration_us` out of the layers of each `name`, where a finding has claimed only that part."""
        claimed = pl.col("name").replace_strict(parts["name"], parts["duration_us"], default=0.0)
        left = (1 - claimed / pl.col("duration_us").sum().over("name")).fill_nan(1).clip(0, 1)
        self.layers = self.layers.with_columns(pl.col("duration_us") * left)

    def advice(self, kind: FindingKind, layers: pl.DataFrame) -> Advice:
        products = layers.filter(pl.col("product_flops") > 0)
        situation = replace(
            self.situation,
            category=most_time(layers, "category"),
            types=by_time(layers, "type"),
            is_inside=_is_inside(layers, self.all_layers),
            call_us=_per_call(layers, "duration_us") or 0,
            call_flops=_per_call(products, "flops"),
            operators=self._operators(layers),
            precision=most_time(
                products if products.height else layers.filter(pl.col("category").is_in(PRODUCTS)), "precision"
            )
            or self.situation.precision,
        )
        return for_finding(self.recording, kind, situation)

    def _operators(self, layers: pl.DataFrame) -> set[str]:
        spans = self.recording["spans"].select("kind", "layer", "name")
        own = spans.filter(pl.col("kind") == SpanKind.OPERATOR, pl.col("layer").is_in(layers["layer"].implode()))
        return set(own["name"].unique().drop_nulls())

    def _command(self, advice: Advice) -> str | None:
        """The command that would test a change. A live model has only its class's name, which no command can take."""
        model = self.manifest.model
        if self.manifest.usage and advice.is_for_script_tune and model.endswith(".py") and not self.manifest.world_size:
            return _command_line(["layerprof", "tune", model])
        if self.manifest.origin != "run" or not re.search(r"[:./]|^demo$", model):
            return None
        if advice.is_for_tune:
            examples = [] if model == "demo" else ["--dataset", "EXAMPLES"]
            return _command_line(["layerprof", "tune", model, *examples, *self._options(_NOT_FOR_TUNE)])
        if advice.trial:
            return _command_line(["layerprof", "compare", model, *advice.trial, *self._options(_NOT_FOR_COMPARE)])
        return None

    def _options(self, left_out: Sequence[str]) -> list[str]:
        options = []
        for name, value in self.manifest.shown_settings.items():
            if name in DECLARED and name not in left_out:
                for each in value if isinstance(value, list) else [value]:
                    options += [flag(name)] if each is True else [flag(name), str(each)]
        return options

    @cached_property
    def situation(self) -> Situation:
        spans, layers, limits = self.recording["spans"], self.all_layers, peaks.of(self.manifest)
        rates = limits.flops_per_s if limits and self.manifest.runs_on_device else {}
        faster = [name for name, rate in rates.items() if rate > 1.5 * rates.get("float32", rates.get("tf32", rate))]
        has_generated = layers["type"].str.contains(GENERATED).any()
        weights = layers.filter(pl.col("phase").ne_missing("backward"))
        in_tables = int(weights.filter(_IS_LARGE_TABLE)["parameter_bytes"].sum())
        # An embedding that a product shares, as in a language model, is under this share.
        is_mostly_tables = 3 * in_tables > 2 * int(weights["parameter_bytes"].sum())
        gradients = layers.filter(phase="backward", category="embedding")
        is_sparse = gradients.height > 0 and gradients.filter(self.running("(?i)sparse")).height > 0
        has_small_weights = self.running(SMALL_WEIGHTS, SpanKind.KERNEL)
        return Situation(
            on_accelerator=self.manifest.runs_on_device,
            device=self.manifest.device,
            is_beside_training=self.manifest.activity is not None,
            precision=precision(self.recording),
            faster_types=faster if self.manifest.runs_on_device else self.manifest.fast_types,
            is_training=layers["phase"].is_in(["backward", "optimizer"]).any() or self._has_gradient_kernels(),
            is_serving=self.recording["steps"]["phase"].count() > 0,
            is_compiled=self.manifest.compilation is not None or has_generated,
            uses_graphs=spans.filter(pl.col("kind") == SpanKind.LAUNCH, named(spans, GRAPH_LAUNCH)).height > 0,
            has_quantised_layers=layers.filter(is_quantised() | CONVERTS_TO_INTEGERS | has_small_weights).height > 0,
            trains_unused_rows=is_mostly_tables and gradients.height > 0 and not is_sparse,
            has_sparse_gradients=is_sparse,
            has_channels_last=self.manifest.channels_last,
            usage=self.manifest.usage or Usage(),
        )

    def _has_gradient_kernels(self) -> bool:
        """Where no operator says what they are for."""
        inferred = self.all_layers.filter("inferred")
        return inferred.height > 0 and inferred.filter(self.running(GRADIENT, SpanKind.KERNEL)).height > 0

    def running(self, pattern: str, kind: SpanKind = SpanKind.OPERATOR) -> pl.Expr:
        """Whether a layer has an operator, or a kernel, whose name matches."""
        spans = self.recording["spans"]
        matching = spans.filter(pl.col("kind") == kind, named(spans, pattern))["layer"].drop_nulls()
        return pl.col("layer").is_in(matching.unique().implode())


def _command_line(words: Sequence[str]) -> str:
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _is_inside(layers: pl.DataFrame, every: pl.DataFrame) -> bool:
    """Whether most of their time is away from the model's first and last layers."""
    others = every.join(layers, on="layer", how="anti")["layer"]
    inside = layers.filter(pl.col("layer").is_between(others.min(), others.max())) if len(others) else layers.clear()
    return 2 * total_us(inside) > total_us(layers)


def _per_call(layers: pl.DataFrame, column: str) -> float | None:
    known = layers.drop_nulls([column, "duration_us"])
    each = pl.col(column) / pl.col("runs").fill_null(1)
    return known.select(each.dot("duration_us")).item() / total_us(known) if total_us(known) else None


def _share(taken: float, left: float) -> float:
    return taken / (taken + left) if taken else 0


def total_us(rows: pl.DataFrame) -> float:
    return float(rows["duration_us"].sum())


def calls(layers: pl.DataFrame) -> float:
    return float(layers["runs"].fill_null(1).sum())


def slowest(layers: pl.DataFrame) -> list[NamedLayer]:
    """Each name once in each phase, slowest first."""
    return first_named(layers.sort("duration_us", descending=True, nulls_last=True, maintain_order=True))


def first_named(layers: pl.DataFrame) -> list[NamedLayer]:
    members = pl.col("layer") if "layer" in layers else pl.col("name").head(0)
    distinct = layers.drop_nulls("name").group_by("name", "phase", maintain_order=True).agg(members=members)
    is_listed = pl.col("name").is_in(pl.col("name").unique(maintain_order=True).head(MOST_NAMED).implode())
    return [NamedLayer(*row) for row in distinct.filter(is_listed).rows()]


def most_time(layers: pl.DataFrame, column: str) -> str | None:
    """The value with most of the layers' time."""
    return next(iter(by_time(layers, column)), None)


def by_time(layers: pl.DataFrame, column: str) -> list[str]:
    totals = layers.drop_nulls(column).group_by(column).agg(pl.col("duration_us").sum())
    return totals.sort(-pl.col("duration_us"), column)[column].to_list()
