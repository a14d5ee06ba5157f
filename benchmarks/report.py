"""How large is a report, and how quick are one with 100,000 layers and the timeline of a GPU trace?"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from results import row, section

import layerprof

sys.path.append(str(Path(__file__).parent.parent / "tests/support"))
import browser

LAYERS, REPEATS = 100_000, 5
QWEN = Path(__file__).parents[2] / "shared/traces/kineto/h100-qwen.json.gz"
# Resolves once the table has been redrawn and the frame painted.
TIMED = """async (target) => {
  const start = performance.now(), section = document.querySelector("section:not([hidden])");
  const first = section.querySelector("tbody tr");
  if (target.sort) section.querySelector(`th[data-column="${target.sort}"]`).firstChild.click();
  else Object.assign(section.querySelector("input"), {value: target.search}).dispatchEvent(new Event("input"));
  while (first.isConnected) await new Promise((next) => setTimeout(next));
  await new Promise((next) => requestAnimationFrame(() => setTimeout(next)));
  return (performance.now() - start) / 1000;
}"""


def large_table(path, layers=LAYERS):
    random = np.random.default_rng(0)
    sizes = random.integers(1, 10**7, layers)
    columns = {
        "layer_index": range(layers),
        "layer_name": [f"model/stage{n // 1000}/block{n // 10}/unit{n}/op" for n in range(layers)],
        "layer_type": random.choice(["Conv2D", "Relu", "MatMul", "Add", "Reshape"], layers),
        "layer_shape": [f"[[1 {size // 4}]]" for size in sizes],
        "layer_duration (us)": random.lognormal(3, 1.5, layers).round(3),
        "layer_allocated_bytes": sizes,
        "layer_peak_allocated_bytes": sizes,
        "layer_allocator_name": ["cpu"] * layers,
    }
    pl.DataFrame(columns).write_csv(path)
    return path


def opened(chromium, path, name):
    """A new tab with that page drawn, and the seconds that this took."""
    tab = browser.Tab(chromium)
    start = time.perf_counter()
    tab.page.goto(f"{path.as_uri()}#page={name}")
    tab.page.wait_for_function(f"document.body.dataset.ready === '{name}'")
    return tab, time.perf_counter() - start


def timed(what, seconds, limit):
    middle = statistics.median(seconds)
    row(what, f"{middle:.2f} s", f"≤ {limit} s", middle <= limit)


def ordinary(chromium, path):
    layerprof.profile("hf:microsoft/resnet-50", threads=1, runs=5).report(path)
    megabytes = path.stat().st_size / 1e6
    row("ResNet-50's report", f"{megabytes:.2f} MB", "< 3 MB", megabytes < 3)
    tab, _ = opened(chromium, path, "overview")
    tab.visit_all()
    row("Its requests and errors, over all pages", str(len(tab.faults)), "0", not tab.faults)
    tab.page.close()


def large(chromium, path):
    layerprof.load(large_table(path.with_suffix(".csv"))).report(path)
    ready, sorts, searches = [], [], []
    for _ in range(REPEATS):
        tab, seconds = opened(chromium, path, "layers")
        ready.append(seconds)
        sorts.append(max(tab.page.evaluate(TIMED, {"sort": each}) for each in ("layer_duration (us)", "layer_name")))
        searches.append(max(tab.page.evaluate(TIMED, {"search": each}) for each in ("block12", "relu unit9")))
        tab.page.close()
    timed("100,000 layers: table and chart ready", ready, 2)
    timed("100,000 layers: sort", sorts, 0.3)
    timed("100,000 layers: search", searches, 0.3)


def timeline(chromium, path):
    layerprof.load(QWEN).report(path)
    ready = []
    for _ in range(REPEATS):
        tab, seconds = opened(chromium, path, "timeline")
        ready.append(seconds)
        tab.page.close()
    timed("The timeline of h100-qwen: ready", ready, 1)


def main():
    section("The report")
    with tempfile.TemporaryDirectory() as name, browser.chromium() as chromium:
        ordinary(chromium, Path(name, "ordinary.html"))
        large(chromium, Path(name, "large.html"))
        if QWEN.exists():
            timeline(chromium, Path(name, "timeline.html"))


if __name__ == "__main__":
    main()
