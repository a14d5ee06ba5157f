"""JAX's workload for `doctor --check`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax

WIDTH, DEPTH = 512, 4
WORKLOADS = {"run": False}


@jax.jit
def multiply(matrices: list[Any], x: Any) -> Any:
    for matrix in matrices:
        x = x @ matrix
    return x


def chain(rows: int) -> tuple[Any, Any]:
    key = jax.random.key(0)
    return multiply, (list(jax.random.normal(key, (DEPTH, WIDTH, WIDTH)) / 23), jax.random.normal(key, (rows, WIDTH)))


def devices() -> list[str]:
    first = str(jax.local_devices()[0])
    return (
        ["cpu"] if jax.default_backend() == "cpu" else ["cpu", first if ":" in first else f"{jax.default_backend()}:0"]
    )


def options(name: str, rows: int) -> dict[str, Any]:
    return {"model": f"{__file__}:chain", "arg": [f"rows={rows}"]}


def plain(name: str, rows: int, device: str) -> Callable[[], object]:
    function, inputs = chain(rows)
    inputs = jax.device_put(inputs, jax.local_devices(backend=device.partition(":")[0])[0])
    return lambda: function(*inputs).block_until_ready()
