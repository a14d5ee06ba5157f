"""What a profile comes to, in a sentence or two."""

import polars as pl

from layerprof_probe.protocol.amounts import duration, plural, size
from layerprof_probe.protocol.notes import Note, note

from ..._model.recording import Recording
from ..._model.schema import LayerKind
from ..measures import device
from ..tables import loop, summary
from ..tables.idle import idle_times
from ..tables.layers import all_layers, has_phases, phase_names, types
from . import headline
from .headline import FigureKind

BUSY = "Busy"
#: For each cause of a device's idle time, its label, and how a sentence gives it.
IDLE_CAUSES = {
    "data": ("Idle: waiting for data", "waiting for data"),
    "host": ("Idle: not yet launched", "waiting for the host to launch work"),
    "sync": ("Idle: synchronising", "while the host synchronises with it"),
    "queued": ("Idle: work is queued", "with work already queued"),
}
_PARTS = {
    FigureKind.DATA: "waiting for data",
    FigureKind.USER_CODE: "in your code",
    FigureKind.LAYERS: "in layers",
    FigureKind.FRAMEWORK: "in the framework",
}
#: A smaller share of a step is not worth a place in the sentence.
LEAST_SHARE = 0.05


def sentences(recording: Recording) -> list[str]:
    """About a step. The most important comes first."""
    of_step = _of_device(recording) if device_parts(recording) else _of_step(recording)
    is_mostly_steps = loop.steps_pct(recording) >= loop.MOSTLY_STEPS_PCT
    of_loop = [] if is_mostly_steps else [f"The loop is {headline.loop_shares(recording)}."]
    return [*of_ranks(recording), *of_loop, *of_step]


def of_ranks(recording: Recording) -> list[str]:
    figure = headline.straggler_figure(recording)
    return [f"The straggler is {figure.value}: {figure.detail}."] if figure else []


def basis(recording: Recording) -> str:
    """What a figure for a step is."""
    ranks = summary.figures(recording).ranks
    if recording["totals"].height or not recording.manifest.marks_steps:
        return "over everything recorded"
    return f"per step, as a mean over {ranks} ranks" if ranks > 1 else "per step"


def phases_together(recording: Recording) -> str:
    """For figures that cannot be divided by phase."""
    if not has_phases(recording):
        return ""
    *first, last = phase_names(recording)
    return f"{', '.join(first).capitalize()} and {last} together."


def stake(gain_us: float | None, cost_bytes: int | None) -> str:
    """What a finding should win of a step, or could of the peak memory. Its evidence has its share of the time."""
    if gain_us:
        return f"expect to win about {duration(gain_us)} a step"
    return f"up to {size(cost_bytes)}" if cost_bytes else ""


def in_layers_us(recording: Recording) -> float:
    return headline.step_parts(recording).get(FigureKind.LAYERS, 0)


def true_layers(recording: Recording) -> tuple[pl.DataFrame, str]:
    """The `row`s of `layers` without the device work that is in no layer, and the words that say what that is."""
    rows = all_layers(recording).with_row_index("row")
    is_stray = (pl.col("kind") == LayerKind.UNATTRIBUTED) & ~pl.col("inferred")
    time = float(rows.filter(is_stray)["duration_us"].sum())
    words = [f"{duration(time)} of device work is in no layer, and is left out."] if time else []
    if rows["inferred"].any():
        words.append("Kernels that no operator launched are grouped by their names alone.")
    return rows.filter(~is_stray), " ".join(words)


def device_parts(recording: Recording) -> dict[str, float]:
    """A traced step on a device, in microseconds by label: busy, and then idle by cause."""
    busy = summary.figures(recording).busy_us
    if busy is None or not summary.figures(recording).traced_us:
        return {}
    return {BUSY: busy} | {IDLE_CAUSES[cause][0]: time for cause, time in _idle_by_cause(recording)}


def rank_parts(recording: Recording) -> pl.DataFrame:
    """Each `rank`'s mean step, in the parts of `device.STEP_PARTS`."""
    parts = (value.mean().alias(name) for name, value in device.STEP_PARTS.items())
    return device.device_steps(recording).group_by("rank").agg(*parts).sort("rank")


def _idle_by_cause(recording: Recording) -> list[tuple[str, float]]:
    causes = idle_times(recording).group_by("cause").agg(pl.col("duration_us").sum())
    return causes.sort(-pl.col("duration_us"), "cause").rows()


def _of_device(recording: Recording) -> list[str]:
    figures = summary.figures(recording)
    busy, whole = figures.busy_us, figures.traced_us
    assert busy is not None and whole
    found = [f"The device is busy for {_percent(busy / whole)} of a traced step of {duration(whole)}."]
    if causes := _idle_by_cause(recording):
        idle, (cause, time) = sum(time for _, time in causes), causes[0]
        part = "all" if duration(time) == duration(idle) else duration(time)
        found.append(f"It is idle for {duration(idle)}, {part} of it {IDLE_CAUSES[cause][1]}.")
    return found


def _of_step(recording: Recording) -> list[str]:
    figures, parts = summary.figures(recording), headline.step_parts(recording)
    whole = figures.step_us
    if not whole or figures.framework_us is None:
        if figures.latency_us:
            return [f"A step takes {duration(figures.latency_us)}."]
        count = all_layers(recording).filter(pl.col("kind") != LayerKind.UNATTRIBUTED)["count"].sum()
        time = parts.get(FigureKind.LAYERS)
        if recording["totals"].height and time:
            return [f"The summary's rows have {duration(time)} in all, in {plural(int(count), 'call')}."]
        return [f"A step has {duration(time)} in {plural(int(count), 'layer')}."] if time and count else []
    large = sorted(
        (label for label in _PARTS if parts.get(label, 0) >= LEAST_SHARE * whole), key=lambda each: -parts[each]
    )
    # Layers are timed in other steps than the latency. Shares that overshoot would read as a mistake.
    overshoots = sum(parts[label] for label in large) > whole
    amounts = {label: duration(parts[label]) if overshoots else _percent(parts[label] / whole) for label in large}
    words = _PARTS if recording.manifest.is_live else _PARTS | {FigureKind.FRAMEWORK: "between layers"}
    shares = ", ".join(f"{amount} {words[label]}" for label, amount in amounts.items())
    step = f"A {'step' if figures.latency_us else 'traced step'} takes {duration(whole)}"
    if not shares:
        return [f"{step}."]
    if not overshoots:
        return [f"{step}: {shares}."]
    how = "Timed in separate steps" if figures.latency_us else "With each part averaged by itself"
    return [f"{step}.", f"{how}, it has {shares}."]


def of_types(recording: Recording) -> Note | None:
    """Said only where the layers are most of the story."""
    figures, rows = summary.figures(recording), types(recording).frame.drop_nulls(["type", "share_pct"])
    if rows.height < 2 or (figures.layer_sum_us or 0) < (figures.step_us or 0) / 2:
        return None
    if (figures.attributed_pct or 100) < 95:
        return None
    return slowest_type(*rows.select("type", "share_pct").row(0))


@note
def slowest_type(layer_type: str, share_pct: float) -> str:
    return f"The slowest type is {layer_type}, with {_percent(share_pct / 100)} of layer time."


def _percent(share: float) -> str:
    """Never rounded to all or nothing."""
    return f"{share:.1%}" if 0 < share < 0.01 or 0.99 < share < 1 else f"{share:.0%}"


def decoded_tokens(recording: Recording) -> int:
    """How many tokens a step's decode layers are summed over."""
    generation = recording.manifest.generation
    return generation.new_tokens - 1 if generation else 0


def of_decoding(recording: Recording) -> str:
    tokens = decoded_tokens(recording)
    return f"A decode layer's time is summed over {tokens} tokens." if tokens > 1 else ""
