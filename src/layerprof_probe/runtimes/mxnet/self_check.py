"""MXNet's workload for `doctor --check`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import mxnet

WIDTH, DEPTH = 512, 4
WORKLOADS = {"run": False}


def chain(rows: int) -> tuple[Any, Any]:
    model = mxnet.gluon.nn.HybridSequential()
    model.add(*(mxnet.gluon.nn.Dense(WIDTH, use_bias=False, in_units=WIDTH) for _ in range(DEPTH)))
    model.initialize()
    model.hybridize()
    return model, mxnet.nd.random.normal(shape=(rows, WIDTH))


def devices() -> list[str]:
    return ["cpu"]


def options(name: str, rows: int) -> dict[str, Any]:
    return {"model": f"{__file__}:chain", "arg": [f"rows={rows}"]}


def plain(name: str, rows: int, device: str) -> Callable[[], object]:
    model, inputs = chain(rows)
    return lambda: model(inputs).wait_to_read()
