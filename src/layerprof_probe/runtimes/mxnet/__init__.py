"""MXNet: the graph on the serial engine, where the trace's operators come in the graph's order."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..base import Context, Live, Package, Spec, Workload

TRACE = "trace.json"
#: The category of the marks of steps in the trace.
STEP_CATEGORY = "layerprof"
#: MXNet reads these once. With them it runs each of the graph's operators by itself and in order, which is what lets
#: its trace be joined to the graph.
SERIAL_ENGINE = {
    "MXNET_ENGINE_TYPE": "NaiveEngine",
    "MXNET_EXEC_BULK_EXEC_INFERENCE": "0",
    "MXNET_ELIMINATE_COMMON_EXPR": "0",
}
_INSTALL = "make mxnet-env, and then pass --python .venv-mxnet"


@dataclass(frozen=True)
class Tensor:
    #: None where it depends on the data.
    shape: list[int] | None = None
    dtype: str | None = None


@dataclass(frozen=True)
class Node:
    name: str
    type: str
    attributes: dict[str, Any]
    inputs: list[Tensor]
    outputs: list[Tensor]
    weights: list[Tensor]


@dataclass(frozen=True)
class Recorded:
    #: The graph's operators, in the order in which they run.
    graph: list[Node]


def _open(context: Context, live: Live | None) -> Workload:
    from .workload import SymbolWorkload

    return SymbolWorkload(context, live)


SPEC = Spec(
    name="mxnet",
    packages=(
        Package("mxnet", _INSTALL, "MXNet", ("mxnet", "mxnet-cu112", "mxnet-cu117", "mxnet-mkl")),
        Package("gluoncv", _INSTALL),
    ),
    forms={"X-symbol.json": "an exported MXNet model", "gluoncv:NAME": "a GluonCV model, with random weights"},
    prefixes=("gluoncv",),
    suffixes=("-symbol.json",),
    class_packages=("mxnet",),
    environment=SERIAL_ENGINE,
    open=_open,
)
