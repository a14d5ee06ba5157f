"""How large is a report, and how quick is one with 100,000 layers?"""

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

LAYERS = 100_000
# Resolves once the table has been redrawn and the frame painted.
TIMED = """async (target) => {
  const start = performance.now(), section = document.querySelector("section:not([hidden])");
  const first = section.querySelector("tbody tr");
  if (target.sort) section.querySelector(`th[data-column="${target.sort}"]`).click();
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


def main():
    section("The report")
    with tempfile.TemporaryDirectory() as name, browser.chromium() as chromium:
        folder = Path(name)
        layerprof.profile("hf:microsoft/resnet-50", threads=1, runs=5).report(folder / "ordinary.html")
        megabytes = (folder / "ordinary.html").stat().st_size / 1e6
        row("ResNet-50's report", f"{megabytes:.2f} MB", "< 3 MB", megabytes < 3)
        layerprof.load(large_table(folder / "large.csv")).report(folder / "large.html")
        opened, sorts, searches = [], [], []
        for _ in range(3):
            page = chromium.new_page()
            start = time.perf_counter()
            page.goto((folder / "large.html").as_uri() + "#page=layers")
            page.wait_for_selector("body[data-ready=layers]")
            opened.append(time.perf_counter() - start)
            sorts.append(max(page.evaluate(TIMED, {"sort": each}) for each in ("layer_duration (us)", "layer_name")))
            searches.append(max(page.evaluate(TIMED, {"search": each}) for each in ("block12", "relu unit9")))
            page.close()
    for what, seconds, limit in (("table and chart ready", opened, 4), ("sort", sorts, 0.3), ("search", searches, 0.3)):
        middle = statistics.median(seconds)
        row(f"100,000 layers: {what}", f"{middle:.2f} s", f"≤ {limit} s", middle <= limit)


if __name__ == "__main__":
    main()
