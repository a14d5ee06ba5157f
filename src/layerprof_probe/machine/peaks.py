"""Measures a CPU's peak arithmetic and bandwidth, in a process whose thread count its environment has set."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

SIDES = (144, 192, 384, 768)
#: Bytes moved in one sweep: from within a core's cache to beyond any.
SWEEPS = [2**power for power in (16, 18, 20, 22, 24, 26, 28)]
SECONDS_EACH = 0.012
#: Each figure is the best of rounds that are spread over the whole probe, so that one busy moment spoils none.
ROUNDS = 2
#: How long to wait for a quiet moment, when the model has been seen to run faster than the probe.
PATIENCE_SECONDS = 3


def best_seconds(work: Callable[[], object]) -> float:
    best, deadline = float("inf"), time.perf_counter() + SECONDS_EACH
    while True:
        start = time.perf_counter()
        work()
        end = time.perf_counter()
        best = min(best, end - start)
        if end > deadline:
            return best


def arithmetic(dtype: str, threads: int) -> float:
    rates = []
    for side in (*SIDES, *([2048] if threads > 4 else [])):
        a, b, out = (np.ones((side, side), dtype) for _ in range(3))
        rates.append(2 * side**3 / best_seconds(lambda a=a, b=b, out=out: np.matmul(a, b, out=out)))  # type: ignore[misc]
    return max(rates)


def bandwidth(buffers: list[np.ndarray], moved: int, pool: ThreadPoolExecutor) -> float:
    """Each thread sweeps its share, by copying and in place. Their best rates add up while the caches are their own."""
    elements = moved // len(buffers) // 8

    def rate(buffer: np.ndarray) -> float:
        source, target = buffer[:elements], buffer[elements : 2 * elements]
        sweeps = (lambda: np.copyto(target, source), lambda: np.negative(source, out=source))
        return 8 * elements / min(map(best_seconds, sweeps))

    return sum(pool.map(rate, buffers))


def main() -> None:
    threads, goal = int(sys.argv[1]), float(sys.argv[2])
    buffers = [np.ones(SWEEPS[-1] // threads // 4, np.float32) for _ in range(threads)]
    flops, rates = dict.fromkeys(("float32", "float64"), 0.0), dict.fromkeys(SWEEPS, 0.0)
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(ROUNDS):
            rates = {moved: max(rate, bandwidth(buffers, moved, pool)) for moved, rate in rates.items()}
            flops = {dtype: max(rate, arithmetic(dtype, threads)) for dtype, rate in flops.items()}
    deadline = time.perf_counter() + PATIENCE_SECONDS
    while flops["float32"] < goal and time.perf_counter() < deadline:
        flops["float32"] = max(flops["float32"], arithmetic("float32", threads))
    # What a larger sweep reaches, a smaller one could too.
    floor = {moved: max(rates[larger] for larger in SWEEPS if larger >= moved) for moved in SWEEPS}
    print(json.dumps({"flops_per_s": flops, "bytes_per_s": floor}))


if __name__ == "__main__":
    main()
