"""A profile's summary in words, for the terminal and the report alike."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from layerprof_probe.protocol.amounts import duration, plural, quantity, size
from layerprof_probe.protocol.messages import UNNAMED, Pass, RangeKind

from ..._correlate.assemble import GRAPH_REPLAY
from ..._model.manifest import Manifest
from ..._model.recording import Recording
from ..._model.schema import LayerKind
from ..._runtimes import runtime
from ..measures.times import counted_steps
from ..tables import roofline, summary
from ..tables.collectives import Straggler, straggler
from ..tables.device import devices_in_a_rank
from ..tables.layers import all_layers, by_phase, precision
from ..tables.ranges import range_times

#: From this share of a step, the wait for one rank is worth a line.
STRAGGLING = 0.03


@dataclass(frozen=True)
class Figure:
    label: str
    value: str
    detail: str = ""
    #: Whether it is one of the few that a page shows large.
    is_key: bool = True

    @property
    def text(self) -> str:
        if not self.detail:
            return self.value
        return f"{self.value} {self.detail}" if self.detail.startswith("of ") else f"{self.value}  ({self.detail})"


def setting(recording: Recording) -> str:
    """Where and how the model ran, in one line."""
    manifest = recording.manifest
    parts = [
        f"{runtime(manifest.runtime).title} {manifest.runtime_version or ''}".strip(),
        manifest.provider,
        manifest.device_name or manifest.device,
        precision(recording),
        manifest.threads and plural(manifest.threads, "thread"),
        manifest.batch_size and f"batch {manifest.batch_size}",
    ]
    return ", ".join(part for part in parts if part)


def title(recording: Recording) -> str:
    model = recording.manifest.model
    return f"{model}  ({where})" if (where := setting(recording)) else model


def figures(recording: Recording) -> list[Figure]:
    """What is unknown is left out."""
    found = summary.figures(recording)
    return [
        *_of_step(recording, found),
        *_of_serving(recording),
        *_of_form(recording.manifest, found),
        *_of_work(found),
    ]


def step_parts(recording: Recording) -> dict[str, float]:
    """Microseconds by label. Where there is a latency, they add up to it."""
    found = summary.figures(recording)
    if found["busy_us"] is None:
        parts = _outside(found) | {"Layers": found["layer_sum_us"], "Framework": found["framework_us"]}
    else:
        parts = {"Layers": found["layer_sum_us"], "Device idle": found["framework_us"]}
    if strays := _unattributed_us(recording):
        parts = {"Layers": max(0, round(found["layer_sum_us"] - sum(strays.values()), 6)), **strays} | {
            label: time for label, time in parts.items() if label != "Layers"
        }
    parts["Remainder"] = found["unattributed_us"]
    return {label: time for label, time in parts.items() if time is not None}


def notable_straggler(recording: Recording) -> Straggler | None:
    found = summary.figures(recording)
    whole = found["latency_us"] or found["traced_us"]
    last = straggler(recording) if found["ranks"] > 1 and whole else None
    return last if last and last.wait_us >= STRAGGLING * whole else None


def _unattributed_us(recording: Recording) -> dict[str, float]:
    """Device work in no layer has rows among the layers, but is not their time."""
    strays = all_layers(recording).filter(kind=LayerKind.UNATTRIBUTED)
    label = (
        pl.when(pl.col("name").str.starts_with(GRAPH_REPLAY))
        .then(pl.lit("Graph replays"))
        .otherwise(pl.lit("In no layer"))
    )
    return dict(strays.group_by(label, maintain_order=True).agg(pl.col("duration_us").sum()).rows())


def _outside(found: dict[str, Any]) -> dict[str, float | None]:
    return {"Data": found["data_us"], "Your code": found["code_us"]}


def _largest_code(recording: Recording) -> str:
    rows = range_times(recording).filter(
        pl.col("kind") != RangeKind.DATA, pl.col("name") != UNNAMED, pl.col("self_us") > 0
    )
    whole = summary.figures(recording)["code_us"] or 0
    if not rows.height or not whole:
        return ""
    name, time, sampled = rows.select("name", "self_us", "sampled").row(0)
    if time <= whole:
        return f"; {name} {'about ' * sampled}{duration(time)}"
    # Samples come from other steps, and on a busy machine may come to more than the whole.
    return f"; mostly {name}" if time <= 1.1 * whole else ""


def phases(recording: Recording) -> list[Figure]:
    """One for each, where there are several."""
    rows = roofline.phases(recording).frame.drop_nulls("phase").select("phase", "duration_us", "bound", "pct_of_roof")
    rows = by_phase(rows)
    return [
        Figure(phase.capitalize(), f"{duration(time)} in layers", _place(bound, reached), is_key=False)
        for phase, time, bound, reached in (rows.rows() if rows.height > 1 else [])
    ]


def _of_step(recording: Recording, found: dict[str, Any]) -> Iterator[Figure]:
    if found["attributed_pct"] is not None:
        yield Figure("Attributed", f"{found['attributed_pct']:.1f}%", "of device time is tied to a layer")
    whole = found["latency_us"] or found["traced_us"]
    if found["latency_us"]:
        is_script = recording.manifest.is_script
        yield Figure("Step" if is_script else "Latency", duration(whole), _spread(recording, found))
    elif whole:
        ranks = f" over {found['ranks']} ranks" if found["ranks"] > 1 else ""
        steps = plural(found["steps"], "step")
        yield Figure("Traced step", duration(whole), f"{steps}{ranks}, the profiler's overhead included")
    for label, time in step_parts(recording).items():
        detail = (f"{time / whole:.1%}" if whole else "") + (_largest_code(recording) if label == "Your code" else "")
        if found["busy_us"] and label != "Device idle" and (devices := devices_in_a_rank(recording)) > 1:
            detail = f"summed over {devices} devices"
        yield Figure(label, duration(time), detail, is_key=label in ("Data", "Your code", "Layers", "Graph replays"))
    if found["busy_us"] is not None:
        share = f"{found['busy_us'] / whole:.1%}, " if whole else ""
        yield Figure(
            "Device busy", duration(found["busy_us"]), f"{share}overlapping streams counted once", is_key=False
        )
        for label, on_host in _outside(found).items():
            if on_host and whole and on_host >= whole / 100:
                yield Figure(label, duration(on_host), "on the host, while the device may be busy", is_key=False)
    if last := notable_straggler(recording):
        size_of_job = recording.manifest.world_size or 0
        among = (
            f"; only {found['ranks']} of the job's {size_of_job} ranks were given"
            if size_of_job > found["ranks"]
            else ""
        )
        waiting = f"each other rank waits {duration(last.wait_us)} a step for it{among}"
        yield Figure("Straggler", f"rank {last.rank}", waiting)
    if found["overhead_ratio"]:
        timers = f"; timer cost of {duration(found['timer_us'])} subtracted" if found["timer_us"] else ""
        yield Figure("Overhead", f"{found['overhead_ratio']:.2f}×", f"while timing layers{timers}", is_key=False)
    if found["throughput_per_s"]:
        yield Figure("Throughput", f"{found['throughput_per_s']:,.1f} /s", f"at batch {found['batch_size']}")


def _of_serving(recording: Recording) -> Iterator[Figure]:
    steps = counted_steps(recording).drop_nulls("phase")
    sizes = {"requests": "request", "query_tokens": "new token", "key_tokens": "attended token"}
    for (phase,), own in steps.group_by("phase", maintain_order=True):
        means = own.select(pl.col(list(sizes)).mean().round().cast(pl.Int64)).row(0, named=True)
        detail = ", ".join(plural(means[name], noun) for name, noun in sizes.items() if means[name])
        each = " on average" if own.height > 1 else ""
        yield Figure("Serving", plural(own.height, f"{phase} step"), detail + each, is_key=False)


def _of_form(manifest: Manifest, found: dict[str, Any]) -> Iterator[Figure]:
    if found["native_latency_us"]:
        detail = f"with {manifest.native_form}; the other figures are of {runtime(manifest.runtime).traced_form}"
        yield Figure("As you run it", duration(found["native_latency_us"]), detail)
    if found["first_token_us"]:
        later = f"then one each {duration(found['per_token_us'])}; {found['tokens_per_s']:,.1f} a second in all"
        yield Figure("First token", duration(found["first_token_us"]), later)
    if found["kv_cache_bytes"]:
        growth = size(found["kv_cache_bytes_per_token"] or 0)
        yield Figure("KV cache", size(found["kv_cache_bytes"]), f"at the end, growing by {growth} a token")
    if found["compile_us"]:
        yield Figure("Compiling", duration(found["compile_us"]), "in no other figure")


def _of_work(found: dict[str, Any]) -> Iterator[Figure]:
    if found["peak_memory_bytes"] is not None:
        yield Figure("Peak memory", size(found["peak_memory_bytes"]), "excluding weights")
    if found["flops"]:
        share = found["flops_coverage_pct"]
        coverage = "known for only some layers" if share is None else f"known for {share:.0f}% of layer time"
        detail = "; ".join(filter(None, [_place(found["bound"], found["pct_of_roof"]), coverage]))
        yield Figure("FLOPs", quantity(found["flops"]), detail)
    elif found["convolution_pct"]:
        yield Figure("Convolutions", f"{found['convolution_pct']:.0f}%", "of layer time")


def _spread(recording: Recording, found: dict[str, Any]) -> str:
    low, high = found["latency_low_us"], found["latency_high_us"]
    interval = "" if high is None else f"95% interval {duration(low)} to {duration(high)}, "
    processes = f" in {found['processes']} processes" if found["processes"] > 1 else ""
    if recording.manifest.is_script:
        plain = counted_steps(recording).filter(pl.col("pass") == Pass.LATENCY).height
        ranks = f" over {found['ranks']} ranks" if found["ranks"] > 1 else ""
        return interval + plural(plain, "plain step") + ranks
    return interval + plural(found["steps"], "run") + processes


def _place(bound: str | None, reached: float | None) -> str:
    return f"{bound}-bound at {'under 1' if reached < 1 else round(reached)}% of the roof" if reached else ""
