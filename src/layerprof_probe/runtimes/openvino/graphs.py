"""The model as it was read and as it ran, in plain data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import openvino as ov

from . import Node, Tensor

#: Those that a formula needs.
_ATTRIBUTES = ("kernel", "mode", "equation", "causal")
#: Not runtimePrecision, which for compressed weights is their type, though the arithmetic is in that of the data.
_RUNTIME_FACTS = ("layerType", "execOrder", "originalLayersNames", "primitiveType")


def weight_bytes(model: Any) -> int:
    return sum(each.get_byte_size() for each in model.get_ops() if each.get_type_name() == "Constant")


def as_read(model: Any, input_shapes: Sequence[Sequence[int]]) -> list[Node]:
    """With the shapes that these inputs give, as far as they follow without running it."""
    sized = model.clone()
    # A clone may have new names for operations that were given none.
    for own, copy in zip(model.get_ordered_ops(), sized.get_ordered_ops()):
        copy.set_friendly_name(own.get_friendly_name())
    for parameter, shape in zip(sized.get_parameters(), input_shapes):
        parameter.set_partial_shape(ov.PartialShape(list(shape)))
    # The shapes after an operation that fails stay unknown.
    with suppress(RuntimeError):
        sized.validate_nodes_and_infer_types()
    return _listed(sized, _attributes)


def as_run(compiled: Any) -> list[Node]:
    """With the shapes of its latest run."""
    return _listed(compiled.get_runtime_model(), _runtime_facts)


def _listed(model: Any, attributes: Callable[[Any], dict[str, Any]]) -> list[Node]:
    ordered = model.get_ordered_ops()
    places = {each.get_name(): place for place, each in enumerate(ordered)}
    return [
        Node(
            each.get_friendly_name(),
            each.get_type_name(),
            producers=[places[value.get_node().get_name()] for value in each.input_values()],
            inputs=[_tensor(port) for port in each.inputs()],
            outputs=[_tensor(port) for port in each.outputs()],
            tensor_names=sorted(name for port in each.outputs() for name in port.get_names()),
            attributes=attributes(each),
        )
        for each in ordered
    ]


def _tensor(port: Any) -> Tensor:
    shape = port.get_partial_shape()
    return list(shape.to_shape()) if shape.is_static else None, port.get_element_type().get_type_name()


def _attributes(operation: Any) -> dict[str, Any]:
    if operation.get_type_name() == "Constant":
        return {}
    try:
        own = operation.get_attributes()
    except (RuntimeError, TypeError):
        # Python cannot be given some, such as a loop's body.
        return {}
    return {name: own[name] for name in _ATTRIBUTES if name in own}


def _runtime_facts(node: Any) -> dict[str, Any]:
    facts = node.get_rt_info()
    return {name: facts[name].astype(str) for name in _RUNTIME_FACTS if name in facts}
