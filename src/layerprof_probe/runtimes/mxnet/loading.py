"""Every form of MXNet model as a symbol, its parameters and its inputs."""

from __future__ import annotations

import glob
import inspect
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mxnet as mx

from ...inputs import described
from ...loading.packages import require
from ...protocol.errors import Refusal, first_line, suggestion
from ...protocol.messages import Input, Request
from ...protocol.notes import Note
from ..base import Live
from ..shared.notes import random_weights
from .notes import parameters_file_chosen


@dataclass(frozen=True)
class Symbolic:
    symbol: Any
    parameters: dict[str, Any]
    arrays: dict[str, Any]


def load(request: Request, live: Live | None, notes: list[Note]) -> Symbolic:
    mx.random.seed(request.seed)
    if live is not None and live.inputs is None:
        return _from_bare_block(live.model, request)
    if live is not None:
        given = live.inputs if isinstance(live.inputs, (tuple, list, dict)) else (live.inputs,)
        given = _in_call_order(live.model, given) if isinstance(given, dict) and len(given) > 1 else given
        listed = list(given.values()) if isinstance(given, dict) else given
        names = list(given) if isinstance(given, dict) else _input_names(len(listed))
        own = {name: mx.nd.array(each, dtype=each.dtype).asnumpy() for name, each in zip(names, listed)}
        arrays = described.overridden(own, request, lambda arrays: _run(live.model, arrays), bool(live.batch))
        return _from_block(live.model, arrays)
    if request.model.startswith("gluoncv:"):
        return _from_zoo(request.model.partition(":")[2], request, notes)
    return _from_files(Path(request.model), request, notes)


def _from_bare_block(block: Any, request: Request) -> Symbolic:
    if not request.inputs:
        raise Refusal("The block came with no inputs. Describe each with --input, such as --input 1x3x224x224.")
    names = [spec.name or name for spec, name in zip(request.inputs, _input_names(len(request.inputs)))]
    arrays = {name: described.from_spec(name, spec, request, "float32", 2) for name, spec in zip(names, request.inputs)}
    # A class leaves this to its user. Parameters that have values keep them.
    block.initialize()
    described.check_accepted(lambda arrays: _run(block, arrays), arrays, {}, described.describe)
    return _from_block(block, arrays)


def _in_call_order(block: Any, given: dict[str, Any]) -> dict[str, Any]:
    """A hybrid block takes its inputs by position only."""
    names = list(inspect.signature(getattr(block, "hybrid_forward", block.forward)).parameters)[1 : len(given) + 1]
    if set(names) != set(given):
        raise Refusal(
            f"The block takes {', '.join(names)}, not {', '.join(given)}. Correct the names, or give a tuple."
        )
    return {name: given[name] for name in names}


class _Enclosed(mx.gluon.HybridBlock):
    """A recurrent layer makes its own first state, which only in a block around it is part of the graph."""

    def __init__(self, block: Any) -> None:
        super().__init__(prefix="")
        self.block = block

    def hybrid_forward(self, _: Any, *arrays: Any) -> Any:
        return self.block(*arrays)


def _input_names(count: int) -> list[str]:
    return ["data"] if count == 1 else [f"data{place}" for place in range(count)]


def _run(block: Any, arrays: dict[str, Any]) -> None:
    block(*(mx.nd.array(array, dtype=array.dtype) for array in arrays.values()))
    mx.nd.waitall()


def _from_zoo(name: str, request: Request, notes: list[Note]) -> Symbolic:
    require("gluoncv")
    zoo = require("gluoncv.model_zoo.model_zoo")
    if name.lower() not in zoo.get_model_list():
        raise Refusal(f"GluonCV has no model {name}.{suggestion(name, list(zoo.get_model_list()))}")
    # Detectors and segmenters download a trained backbone unless told not to.
    maker = zoo._models[name.lower()]
    source = inspect.getsource(maker)
    has_base = "pretrained_base" in source or name.startswith(
        ("fcn", "psp", "deeplab", "icnet", "danet", "simple_pose")
    )
    block = zoo.get_model(name, pretrained=False, **({"pretrained_base": False} if has_base else {}))
    block.initialize()
    notes.append(random_weights())
    stated = re.search(r"ssd_(\d{3})", name)
    side = int(stated[1]) if stated else 299 if "inception" in name else 416 if "yolo" in name else described.IMAGE_SIDE
    default = {"data": described.from_spec("data", Input(shape=[1, 3, side, side]), request, "float32", 2)}
    return _from_block(block, described.overridden(default, request, lambda arrays: _run(block, arrays), sized=True))


def _from_block(block: Any, arrays: dict[str, Any]) -> Symbolic:
    if not isinstance(block, mx.gluon.HybridBlock):
        raise Refusal(f"A {type(block).__name__} has no graph to name its operators by. Make it a HybridBlock.")
    block.hybridize()
    _run(block, arrays)
    variables, symbol = block._cached_graph
    if len(variables) > len(arrays):
        return _from_block(_Enclosed(block), arrays)
    needed = set(symbol.list_inputs())
    parameters = {name: each.data() for name, each in block.collect_params().items() if name in needed}
    return Symbolic(symbol, parameters, {each.name: array for each, array in zip(variables, arrays.values())})


def _from_files(path: Path, request: Request, notes: list[Note]) -> Symbolic:
    prefix = path.name[: -len("-symbol.json")]
    files = sorted(path.parent.glob(f"{glob.escape(prefix)}-[0-9]*.params"))
    if not files:
        raise Refusal(f"There is no {prefix}-0000.params beside {path}. Put the model's parameters there.")
    if len(files) > 1:
        notes.append(parameters_file_chosen(files[-1].name))
    try:
        symbol, saved = mx.sym.load(str(path)), mx.nd.load(str(files[-1]))
    except mx.MXNetError as error:
        raise Refusal(f"MXNet cannot load {path}: {first_line(error)}. Check that both files are whole.") from None
    parameters = {re.sub("^(arg|aux):", "", name): values for name, values in saved.items()}
    free = [name for name in symbol.list_inputs() if name not in parameters]
    slots = [described.Slot(name, None, "float32") for name in free if not name.endswith("label")]

    def shapes(arrays: dict[str, Any]) -> dict[str, Any]:
        known = {name: each.shape for name, each in {**parameters, **arrays}.items() if name in symbol.list_inputs()}
        return dict(zip(symbol.list_arguments(), symbol.infer_shape_partial(**known)[0]))

    arrays = described.for_graph(slots, request, shapes, notes)
    # A training graph takes labels, which inference does not read.
    labels = {name: mx.nd.zeros(shapes(arrays)[name]) for name in free if name not in arrays}
    return Symbolic(symbol, {**parameters, **labels}, arrays)
