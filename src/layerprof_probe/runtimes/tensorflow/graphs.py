"""The nodes of a script's function: their shapes on one call's inputs, and the lines that made them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import tensorflow as tf

from ...loading.frames import is_in_library, is_our_file
from . import Operation, private_api
from .recorder import describe

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
#: By a node's type, the attributes that hold its graphs, with the scopes that their nodes get when it is unfolded.
_CONTROL_FLOW = {
    "While": {"body": "body", "cond": "cond"},
    "If": {"then_branch": "then", "else_branch": "else"},
}
_GRADIENT = "gradient_tape/"


def operations(graph: Any, shapes: Sequence[Any], layers: Mapping[str, str], caller: str | None) -> list[Operation]:
    """`layers` has the line that made each Keras layer, by its name. `caller` is the line that called the function."""
    found = list(_operations(graph, shapes, ""))
    by_scope: dict[str, str] = {}
    for each in found:
        if _GRADIENT not in each.node.name and each.location not in (None, caller):
            by_scope.setdefault(each.node.name.rpartition("/")[0], str(each.location))
    return [replace(each, location=_location(each, by_scope, layers, caller)) for each in found]


def _location(
    operation: Operation, by_scope: Mapping[str, str], layers: Mapping[str, str], caller: str | None
) -> str | None:
    """A gradient has its layer's line. A layer that Keras itself calls has the line that made it."""
    name = operation.node.name
    if _GRADIENT not in name and operation.location not in (None, caller):
        return operation.location
    scopes = name.replace(_GRADIENT, "").split("/")[:-1]
    for depth in range(len(scopes), 0, -1):
        scope = scopes[depth - 1]
        # A scope that is opened a second time gets a number.
        made_at = layers.get(scope) or layers.get(re.sub(r"_\d+$", "", scope))
        if found := by_scope.get("/".join(scopes[:depth])) or made_at:
            return found
    return operation.location or caller


def _operations(graph: Any, shapes: Sequence[Any], prefix: str) -> Iterator[Operation]:
    """A function may have been traced with sizes left open, so a copy's shapes are inferred from the real ones."""
    definition = graph.as_graph_def(add_shapes=True)
    given = {tensor.op.name: shape for tensor, shape in zip(graph.inputs, shapes) if tensor.dtype != tf.resource}
    for node in definition.node:
        if node.name in given and "shape" in node.attr and given[node.name].is_fully_defined():
            node.attr["shape"].shape.CopyFrom(given[node.name].as_proto())
            node.attr.pop("_output_shapes", None)
    with tf.Graph().as_default() as copy:
        tf.graph_util.import_graph_def(definition, name="")
    for own in graph.get_operations():
        inferred = copy.get_operation_by_name(own.name)
        node = describe(own.node_def)
        yield Operation(
            replace(node, name=prefix + node.name, inputs=[prefix + each.op.name for each in own.inputs]),
            *_described(inferred.inputs),
            *_described(inferred.outputs),
            _users_line(own),
            _is_update(own),
        )
        if own.type in _CALLS and (called := private_api.called_graph(graph, own.get_attr("f").name)):
            yield from _operations(called, [each.shape for each in inferred.inputs], f"{prefix}{own.name}/")
        for attribute, scope in _CONTROL_FLOW.get(own.type.removeprefix("Stateless"), {}).items():
            if inner := private_api.called_graph(graph, own.get_attr(attribute).name):
                # A loop's values may change in shape, so only the sizes that it was traced with hold in every turn.
                given_shapes = [each.shape for each in inferred.inputs[1:]] if own.type.endswith("If") else []
                yield from _operations(inner, given_shapes, f"{prefix}{own.name}/{scope}/")


def _described(tensors: Sequence[Any]) -> tuple[list[list[int] | None], list[str]]:
    shapes = [each.shape.as_list() if each.shape.is_fully_defined() else None for each in tensors]
    return shapes, [each.dtype.name for each in tensors]


def _users_line(operation: Any) -> str | None:
    frames = operation.traceback or ()
    own = [each for each in frames if not is_in_library(each.filename) and not is_our_file(each.filename)]
    return f"{own[-1].filename}:{own[-1].lineno}" if own else None


def _is_update(operation: Any) -> bool:
    frames = operation.traceback or ()
    return any(each.name in ("apply", "apply_gradients") and "optimizer" in each.filename for each in frames)
