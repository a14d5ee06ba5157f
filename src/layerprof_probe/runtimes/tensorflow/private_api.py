"""TensorFlow's private classes and methods that the recording of a script uses. Seen in TensorFlow 2.22."""

from __future__ import annotations

from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops.iterator_ops import OwnedIterator
from tensorflow.python.eager.polymorphic_function.concrete_function import ConcreteFunction
from tensorflow.python.profiler import profiler_v2

FUNCTIONS = (type(tf.function(lambda: None)), ConcreteFunction)
#: Every run of a function's graph goes through this, with its inputs as a flat list.
RUN_GRAPH = (ConcreteFunction, "_call_flat")
#: Each way to take the next batch of a dataset.
NEXT_BATCH = [(OwnedIterator, "_next_internal"), (OwnedIterator, "get_next_as_optional")]
#: Keras's TensorBoard callback reaches the profiler by the first, and `tf.profiler.experimental.Profile` by the second.
PROFILER_MODULES = (tf.profiler.experimental, profiler_v2)


def called_graph(graph: Any, name: str) -> Any:
    return getattr(graph._get_function(name), "graph", None)
