"""Runs an exported MXNet graph. As a program, it does so on the default engine, a step for each line that it reads."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import mxnet as mx

SYMBOL, PARAMETERS, INPUTS = "model-symbol.json", "model-0000.params", "inputs.nd"


def stepper(folder: Path) -> Callable[[], None]:
    arrays = mx.nd.load(str(folder / INPUTS))
    parameters = str(folder / PARAMETERS) if (folder / PARAMETERS).exists() else None
    block = mx.gluon.SymbolBlock.imports(str(folder / SYMBOL), list(arrays), parameters)
    block.hybridize()

    def step() -> None:
        block(*arrays.values())
        mx.nd.waitall()

    return step


def serve() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    step = stepper(Path(sys.argv[1]))
    step()
    print(file=answers, flush=True)
    for _ in sys.stdin:
        start = time.perf_counter_ns()
        step()
        print(json.dumps(time.perf_counter_ns() - start), file=answers, flush=True)
