"""Are models right whose steps differ, or whose layers are too quick to time?"""

import statistics
import tempfile
import time
from pathlib import Path

import models
import onnx_models
import torch
from results import row, section

import layerprof


def periodic(period):
    """Each reading is over the plain mean of whole periods just before and after it."""
    x = torch.randn(64, 256)

    def true_us():
        model = models.Sometimes(period, 0)
        with torch.no_grad():
            for _ in range(period):
                model(x)
            start = time.perf_counter_ns()
            for _ in range(10 * period):
                model(x)
        return (time.perf_counter_ns() - start) / 10_000 / period

    ratios = []
    for first in range(period):
        before = true_us()
        read = layerprof.profile(models.Sometimes(period, first), x).table("summary")["latency_us"].item()
        ratios.append(read / statistics.mean([before, true_us()]))
    measure = f"Heavy work once in {period} calls: latency over the true mean, from each starting call"
    row(measure, f"{min(ratios):.2f} to {max(ratios):.2f}×", "1 ± 0.15", all(abs(each - 1) <= 0.15 for each in ratios))


def five_runs(title, model, limit, may_be_null=False):
    shares = [layerprof.profile(model, threads=1).table("summary")["explained_pct"].item() for _ in range(5)]
    met = all(may_be_null if each is None else abs(each - 100) <= limit for each in shares)
    result = ", ".join("null" if each is None else f"{each:.0f}%" for each in shares)
    target = f"100 ± {limit}%" + (", or null" if may_be_null else "")
    row(f"{title}: layers and framework time over latency, in 5 runs", result, target, met)


def main():
    torch.set_num_threads(1)
    section("Steps that differ, and tiny layers")
    for period in (2, 3, 4, 7):
        periodic(period)
    five_runs("800 tiny modules", f"{models.__file__}:tiny", 10)
    with tempfile.TemporaryDirectory() as folder:
        five_runs("1,000 tiny ONNX nodes", onnx_models.tiny_nodes(Path(folder, "tiny.onnx")), 25, may_be_null=True)


if __name__ == "__main__":
    main()
