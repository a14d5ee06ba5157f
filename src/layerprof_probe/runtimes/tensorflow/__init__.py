"""TensorFlow: a frozen graph in a session, run plain and with its step statistics."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..base import Context, Live, Package, Spec, Workload

if TYPE_CHECKING:
    from ...script.observer import Observer

#: In a script's trace, the instant at which the graph with the number that follows begins to run.
GRAPH_MARK = "layerprof graph "
_INSTALL = "pip install tensorflow keras (the extra layerprof[tensorflow])"


@dataclass(frozen=True)
class Node:
    name: str
    type: str
    inputs: list[str]
    attributes: dict[str, Any]


@dataclass(frozen=True)
class Recorded:
    #: The user's nodes, before optimisation.
    graph: list[Node]
    #: A file of RunMetadata for each traced step.
    traces: list[str]


@dataclass(frozen=True)
class Operation:
    """A node of a script's function, on the inputs of one call. A shape that is not fully known is None."""

    node: Node
    input_shapes: list[list[int] | None]
    input_types: list[str]
    output_shapes: list[list[int] | None]
    output_types: list[str]
    location: str | None
    #: Whether an optimizer made it, whatever that is called.
    is_update: bool


@dataclass(frozen=True)
class RecordedCalls:
    #: A file of XSpace for each time that the profiler was on.
    traces: list[str]
    #: The nodes of each function and size of input, by the number in the names of its calls' events.
    graphs: list[list[Operation]]


def _watch(observer: Observer) -> None:
    from .watcher import Watcher

    Watcher(observer).start()


def _open(context: Context, live: Live | None) -> Workload:
    from .workload import FrozenWorkload

    return FrozenWorkload(context, live)


SPEC = Spec(
    name="tensorflow",
    packages=(
        Package(
            "tensorflow", _INSTALL, "TensorFlow", ("tensorflow", "tensorflow-cpu", "tensorflow-macos", "tf-nightly")
        ),
        Package("keras", _INSTALL),
    ),
    forms={
        "FILE.keras": "a Keras model; also .h5",
        "FILE.pb": "a frozen TensorFlow graph, or a SavedModel's folder",
        "keras:NAME": "a Keras application, with random weights",
    },
    prefixes=("keras",),
    suffixes=(".keras", ".h5", ".hdf5", ".pb", ".pbtxt"),
    other_files=(".xplane.pb",),
    folder_markers=("saved_model.pb", "saved_model.pbtxt"),
    class_packages=("tensorflow", "keras"),
    thread_variables=("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"),
    open=_open,
    watch=_watch,
    generated_files=("__autograph_generated_file",),
    data_loader_files=("data/ops/iterator_ops.py",),
    wrapper_functions=("error_handler",),
    wrapper_files=("callbacks/callback_list.py",),
    seed=lambda seed: sys.modules["tensorflow"].random.set_seed(seed),
)
