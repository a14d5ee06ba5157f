"""The headline figures, through the documented command line alone, so that any release can give them.

Each benchmark prepares its input, and yields a function that measures one side once and returns its figures.
"""

import functools
import json
import time
from contextlib import contextmanager
from dataclasses import dataclass

import import_speed
import models
import report
import scripts

RECORDED_STEPS = 50
TRACE_MEGABYTES = 100


@dataclass(frozen=True)
class Figure:
    """A lower value is better. However steady the rounds are, a difference within the tolerance is no change."""

    title: str
    unit: str
    #: In the figure's unit.
    absolute_tolerance: float = 0
    #: As a share of the base's value.
    relative_tolerance: float = 0


def run(side, model, *options):
    """Profiles the model, and returns the file."""
    file = side.folder / "run.lprof"
    side.layerprof("run", model, "--threads", 1, "-o", file, *options)
    return file


def table(side, file, name):
    return json.loads(side.layerprof("show", file, "--table", name, "--format", "json"))


def distance(value, truth):
    return None if value is None else abs(value - truth)


@contextmanager
def planted(folder):
    def measure(side):
        layers = table(side, run(side, f"{models.__file__}:waits", "--no-report"), "layers")
        times = {layer["name"]: layer["duration_us"] for layer in layers}
        errors = {}
        for position, asked in enumerate(models.WAITS_US):
            figure = Figure(f"A module that waits {asked:,} µs: error", "µs", absolute_tolerance=max(1, asked / 200))
            errors[figure] = distance(times.get(str(position)), asked)
        return errors

    yield measure


def sum_and_wait(title, model, side):
    start = time.perf_counter()
    file = run(side, model)
    seconds = time.perf_counter() - start
    (summary,) = table(side, file, "summary")
    error = Figure(f"{title}: error of the sum", "%", absolute_tolerance=2)
    wait = Figure(f"{title}: the wait for `run`", "s", relative_tolerance=0.05)
    return {error: distance(summary["explained_pct"], 100), wait: seconds}


@contextmanager
def cnn(folder):
    yield functools.partial(sum_and_wait, "MobileNet in ONNX Runtime", "demo")


@contextmanager
def tiny(folder):
    yield functools.partial(sum_and_wait, "1,248 tiny layers in PyTorch", f"{models.__file__}:tiny_1248")


@contextmanager
def record(folder):
    figure = Figure(f"{RECORDED_STEPS} steps of 150 tiny layers: recorded over plain", "×", relative_tolerance=0.05)

    def measure(side):
        # A release that lacks the command says so here.
        side.layerprof("record", "--help")
        plain, recorded = scripts.plain_and_recorded(side.folder, "tiny", RECORDED_STEPS, side.environment)
        return {figure: recorded / plain}

    yield measure


@contextmanager
def trace(folder):
    file = import_speed.tile(import_speed.source_trace(folder), folder / "trace.json", TRACE_MEGABYTES)
    cpu_time = Figure(f"Reading a {TRACE_MEGABYTES} MB trace: CPU time", "s", relative_tolerance=0.05)
    memory = Figure(f"Reading a {TRACE_MEGABYTES} MB trace: peak memory", "MB", relative_tolerance=0.05)

    def measure(side):
        seconds, megabytes = import_speed.ours(file, side.environment)
        return {cpu_time: seconds, memory: megabytes}

    yield measure


@contextmanager
def large_report(folder):
    layers = report.large_table(folder / "layers.csv")
    figure = Figure(f"Opening a report of {report.LAYERS:,} layers", "s", relative_tolerance=0.05)

    def measure(side):
        page = side.folder / "large.html"
        if not page.exists():
            side.layerprof("report", layers, "-o", page)
        tab, seconds = report.opened(chromium, page, "layers")
        tab.page.close()
        return {figure: seconds}

    with report.browser.chromium() as chromium:
        yield measure


BENCHMARKS = {"planted": planted, "cnn": cnn, "tiny": tiny, "record": record, "trace": trace, "report": large_report}
