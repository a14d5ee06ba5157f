"""Measures the best rate of a CPU's products in a small type. NumPy has none, so the frameworks at hand are asked."""

from __future__ import annotations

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
    """Asks the model's own runtime, if its spec has `matmuls`, or else all that do."""
    own, threads, dtypes = sys.argv[1], int(sys.argv[2]), sys.argv[3:]
    for spec in specs():
        os.environ.update(spec.no_telemetry)
    installed = {
        spec.name: spec.matmuls for spec in specs() if spec.matmuls and importlib.util.find_spec(spec.packages[0].name)
    }
    chosen = [installed[own]] if own in installed else list(installed.values())
    rates = dict.fromkeys(dtypes, 0.0)
    for dtype in dtypes * (ROUNDS + 1):
        for matmuls in chosen:
            for rows, terms, columns in SHAPES:
                seconds = min(map(best_seconds, matmuls(dtype, rows, terms, columns, threads)), default=None)
                if seconds is None:
                    break
                rates[dtype] = max(rates[dtype], 2 * rows * terms * columns / seconds)
                if seconds > SLOW_SECONDS:
                    break
    print(json.dumps(rates))
