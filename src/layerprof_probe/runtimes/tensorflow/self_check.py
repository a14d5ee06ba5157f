"""TensorFlow's workload for `doctor --check`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

WIDTH, DEPTH = 512, 4
WORKLOADS = {"run": False}


def chain(rows: int) -> tuple[Any, Any]:
    layers = [tf.keras.layers.Dense(WIDTH, use_bias=False) for _ in range(DEPTH)]
    model = tf.keras.Sequential([tf.keras.Input((WIDTH,)), *layers])
    return model, np.random.default_rng(0).standard_normal((rows, WIDTH), np.float32)


def devices() -> list[str]:
    return ["cpu", "cuda:0"] if tf.config.list_physical_devices("GPU") else ["cpu"]


def options(name: str, rows: int) -> dict[str, Any]:
    return {"model": f"{__file__}:chain", "arg": [f"rows={rows}"]}


def plain(name: str, rows: int, device: str) -> Callable[[], object]:
    place = "/CPU:0" if device == "cpu" else "/GPU:0"
    with tf.device(place):
        model, inputs = chain(rows)
    function = tf.function(model)

    def step() -> object:
        with tf.device(place):
            return function(inputs).numpy()

    return step
