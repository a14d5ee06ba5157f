"""Measures the best rate of a CPU's products in a small type. NumPy has none, so the frameworks at hand are asked."""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import sys

from ..runtimes import specs
from .peaks import ROUNDS, best_seconds

#: Rows, terms and columns. The small one comes first, since an emulated type may take seconds on the others.
SHAPES = ((64, 256, 256), (256, 512, 512), (512, 1024, 1024))
SLOW_SECONDS = 0.005


def main() -> None:
    """A runtime takes part by having a module `products`. The model's own is asked, or else all."""
    own, threads, dtypes = sys.argv[1], int(sys.argv[2]), sys.argv[3:]
    for spec in specs():
        os.environ.update(spec.no_telemetry)
    modules = {
        spec.name: name
        for spec in specs()
        if importlib.util.find_spec(name := f"layerprof_probe.runtimes.{spec.name}.products")
        and importlib.util.find_spec(spec.packages[0].name)
    }
    chosen = [importlib.import_module(name) for name in ([modules[own]] if own in modules else modules.values())]
    rates = dict.fromkeys(dtypes, 0.0)
    for dtype in dtypes * (ROUNDS + 1):
        for module in chosen:
            for rows, terms, columns in SHAPES:
                seconds = min(map(best_seconds, module.ways(dtype, rows, terms, columns, threads)), default=None)
                if seconds is None:
                    break
                rates[dtype] = max(rates[dtype], 2 * rows * terms * columns / seconds)
                if seconds > SLOW_SECONDS:
                    break
    print(json.dumps(rates))
