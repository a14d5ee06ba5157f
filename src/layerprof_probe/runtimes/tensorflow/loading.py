"""Every form of TensorFlow model as one frozen graph: the only form whose step statistics have shapes and memory."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from ... import machine
from ...inputs import described, shared_inputs
from ...loading.packages import require
from ...protocol.amounts import size
from ...protocol.errors import WEIGHTS_ONLY, Refusal, first_line
from ...protocol.messages import Request
from ...protocol.notes import Note
from ..base import Arrays, Live
from ..shared import output_values
from ..shared.notes import random_weights
from .notes import outputs_guessed, signature_chosen

#: Nodes that nothing reads, but that are not results either.
NOT_RESULTS = ("Const", "NoOp", "Placeholder", "Assert", "Save", "Restore", "Assign", "Var", "Init", "Exit", "Switch")
#: Freezing and optimising a graph took 13 to 22 times the memory of its weights, in TensorFlow 2.22.
FREEZING_COPIES = 10

#: The shape of each input.
Sizes = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Frozen:
    graph: Any
    #: Arrays by input name, and the tensor that each one feeds.
    arrays: dict[str, Any]
    tensors: list[str]
    fetches: list[str]
    slots: list[described.Slot]
    #: Gives the fetched values the user's names.
    named: Callable[[list[Any]], Arrays]
    #: The model in the form that the user has it, where that is not this graph.
    function: Function | None = None


class Function:
    """A model as a tf.function of its input tensors, which is traced again for each new size."""

    def __init__(self, call: Callable[..., Any], output_names: Sequence[str]) -> None:
        self._output_names = output_names
        #: For each size of the inputs: all that the model returned, with None in the places of its tensors.
        self._returned: dict[Sizes, Arrays] = {}

        def tensors_of(*inputs: Any) -> list[Any]:
            return tf.autograph.experimental.do_not_convert(self._tensors)(inputs, call(*inputs))

        self.traced = tf.function(tensors_of, autograph=True)

    def outputs(self, arrays: Arrays) -> Arrays:
        values = [each.numpy() for each in self.traced(*map(tf.constant, arrays.values()))]
        return self._named(sizes(arrays.values()), values)

    def frozen(self, arrays: Arrays, slots: list[described.Slot], fetch: Sequence[str]) -> Frozen:
        concrete = self.traced.get_concrete_function(*map(tf.constant, arrays.values()))
        _check_room_to_freeze(concrete.variables)
        try:
            frozen = convert_variables_to_constants_v2(concrete, lower_control_flow=True, aggressive_inlining=True)
        except Exception as error:
            raise Refusal(
                f"TensorFlow cannot freeze this model ({first_line(error)}), and only a frozen graph reports its "
                "layers. Leave out whatever updates a variable or uses a lookup table."
            ) from None
        feeds, fetches = ([tensor.name for tensor in side] for side in (frozen.inputs, frozen.outputs))
        named = partial(_named_as_nodes, fetch) if fetch else partial(self._named, sizes(arrays.values()))
        return Frozen(frozen.graph.as_graph_def(), arrays, feeds, list(fetch) or fetches, slots, named, self)

    def _tensors(self, inputs: Sequence[Any], result: Any) -> list[Any]:
        listed = result if type(result) in (list, tuple) else [result]
        if len(set(self._output_names)) == len(listed) and all(map(tf.is_tensor, listed)):
            result = dict(zip(self._output_names, listed))
        found = output_values.read(result, _components, tf.is_tensor)
        self._returned[sizes(inputs)] = {name: None if tf.is_tensor(each) else each for name, each in found.items()}
        return [each for each in found.values() if tf.is_tensor(each)]

    def _named(self, traced_for: Sizes, values: list[Any]) -> Arrays:
        remaining = iter(values)
        outputs: Arrays = {}
        for name, constant in self._returned[traced_for].items():
            outputs |= output_values.read({name: next(remaining)}) if constant is None else {name: constant}
        return outputs


def _check_room_to_freeze(variables: Iterable[Any]) -> None:
    """The system would kill the process, which may be the user's own."""
    needed = FREEZING_COPIES * sum((each.shape.num_elements() or 0) * each.dtype.size for each in variables)
    if (free := machine.free_memory_bytes()) and needed > free:
        raise Refusal(
            f"TensorFlow needs over {size(needed)} of memory to freeze this model, and {size(free)} is free. "
            "Call the model in a script, and use layerprof record, which does not freeze it."
        )


def sizes(arrays: Iterable[Any]) -> Sizes:
    return tuple(tuple(each.shape) for each in arrays)


def _components(value: Any) -> Any:
    """Making a sparse or a ragged tensor dense would add work to the graph that is timed."""
    if isinstance(value, (tf.SparseTensor, tf.RaggedTensor)):
        return tuple(tf.nest.flatten(value, expand_composites=True))
    return value


def _named_as_nodes(fetches: Sequence[str], values: list[Any]) -> Arrays:
    return output_values.of_graph(zip((name.removesuffix(":0") for name in fetches), values))


def load(request: Request, live: Live | None, notes: list[Note]) -> Frozen:
    path = Path(request.model)
    if live is not None:
        model = live.model
    elif request.model.startswith("keras:"):
        model = _application(request, notes)
    elif path.is_dir() or path.name == "saved_model.pb":
        model = _saved_model(path if path.is_dir() else path.parent, notes)
    elif path.suffix.lower() in (".pb", ".pbtxt"):
        return _graph_file(path, request, notes)
    else:
        model = _keras_file(path, request)
    return _freeze(model, None if live is None else live.inputs, request, notes, sized=bool(live and live.batch))


def _keras() -> Any:
    os.environ.setdefault("KERAS_BACKEND", "tensorflow")
    return require("keras")


def _application(request: Request, notes: list[Note]) -> Any:
    keras = _keras()
    makers = {name.lower(): name for name in dir(keras.applications) if name[0].isupper()}
    name = request.model.partition(":")[2]
    if name.lower() not in makers:
        raise Refusal(f"Keras has no application {name}. It has: {', '.join(makers.values())}.")
    keras.utils.set_random_seed(request.seed)
    given = request.inputs[0] if request.inputs else None
    shape = {"input_shape": described.from_spec("", given, request, "float32", 2).shape[1:]} if given else {}
    if request.shared:
        shape = {"input_shape": next(iter(shared_inputs.read(request.shared).values())).shape[-3:]}
    try:
        model = getattr(keras.applications, makers[name.lower()])(weights=None, **shape)
    except ValueError as error:
        raise Refusal(f"Cannot build {name}: {first_line(error)}. Give --input BATCHxHEIGHTxWIDTHx3.") from None
    # Fresh biases are 0 and fresh scales 1, and the optimiser would remove the additions and products that use them.
    random = np.random.default_rng(request.seed)
    for weight in model.weights:
        if len(weight.shape) == 1 and "float" in weight.dtype:
            weight.assign_add(random.uniform(0.01, 0.1, weight.shape).astype(weight.dtype))
    notes.append(random_weights())
    return model


def _keras_file(path: Path, request: Request) -> Any:
    try:
        return _keras().saving.load_model(path, compile=False, safe_mode=not request.allow_pickle)
    except (OSError, ValueError, TypeError, KeyError) as error:
        if "No model config" in str(error):
            raise Refusal(f"{path} {WEIGHTS_ONLY}") from None
        if "safe_mode" in str(error) or "unsafe" in str(error):
            raise Refusal(f"{path} holds Python code. If you trust the file, pass --allow-pickle.") from None
        raise Refusal(f"Cannot load {path}: {first_line(error)}. Load it in a FILE.py:FUNCTION instead.") from None


def _saved_model(folder: Path, notes: list[Note]) -> Any:
    try:
        loaded = tf.saved_model.load(str(folder))
    except Exception as error:
        raise Refusal(f"Cannot load {folder}: {first_line(error)}. Check that the SavedModel is whole.") from None
    names = list(loaded.signatures)
    if not names:
        raise Refusal(f"{folder} has no signature. Save it with one, or load it in a FILE.py:FUNCTION.")
    name = "serving_default" if "serving_default" in names else names[0]
    if len(names) > 1:
        notes.append(signature_chosen(names, name))
    function = loaded.signatures[name]
    # The function does not keep its own variables alive.
    function.layerprof_owner = loaded
    return function


def _slot(name: str, spec: Any) -> described.Slot:
    shape = tf.TensorShape(spec.shape)
    return described.Slot(name, None if shape.rank is None else shape.as_list(), tf.as_dtype(spec.dtype).name)


def _freeze(model: Any, given: Any, request: Request, notes: list[Note], sized: bool) -> Frozen:
    is_keras = hasattr(model, "layers") or hasattr(model, "build")

    def call(structure: Any) -> Any:
        if is_keras:
            single = isinstance(structure, (tuple, list)) and len(structure) == 1
            return model(structure[0] if single else structure, training=False)
        return model(**structure) if isinstance(structure, Mapping) else model(*structure)

    if given is None:
        structure = _declared(model, request)
    else:
        structure = given if isinstance(given, (tuple, list, Mapping)) else (given,)
    leaves = tf.nest.flatten(structure)
    places = [place for place, leaf in enumerate(leaves) if hasattr(leaf, "shape") and hasattr(leaf, "dtype")]
    keys = tf.nest.flatten({key: key for key in structure}) if isinstance(structure, Mapping) else []
    names = [keys[place] if len(keys) == len(leaves) else _name(leaves[place], place, given) for place in places]

    def with_tensors(*tensors: Any) -> Any:
        fed = dict(zip(places, tensors))
        return call(tf.nest.pack_sequence_as(structure, [fed.get(place, leaf) for place, leaf in enumerate(leaves)]))

    function = Function(with_tensors, getattr(model, "output_names", None) or ())

    def trial(arrays: Arrays) -> object:
        return function.traced(*map(tf.constant, arrays.values()))

    slots = [_slot(name, leaves[place]) for name, place in zip(names, places)]
    # Where the sizes are only those of an example, the model may take others.
    is_declared = given is None and _own_signature(model)
    any_size = slots if is_declared else [replace(slot, shape=[None] * len(slot.shape or ())) for slot in slots]
    if request.shared:
        arrays = shared_inputs.for_graph(shared_inputs.read(request.shared), any_size, request.batch, notes)
    elif given is None:
        arrays = described.for_graph(slots, request, trial, notes)
    else:
        own = {name: np.asarray(leaves[place]) for name, place in zip(names, places)}
        arrays = described.overridden(own, request, trial, sized)
    return function.frozen(arrays, any_size, request.fetch)


def _name(leaf: Any, place: int, given: Any) -> str:
    return (getattr(leaf, "name", None) if given is None else None) or f"input{place}"


def _own_signature(model: Any) -> Any:
    if hasattr(model, "structured_input_signature"):
        args, kwargs = model.structured_input_signature
        return kwargs or args
    return getattr(model, "input_signature", None) or getattr(model, "inputs", None)


def _declared(model: Any, request: Request) -> Any:
    """The inputs that the model says that it takes, or else those that the user described, in order."""
    declared = _own_signature(model)
    if hasattr(model, "structured_input_signature"):
        return declared
    if not declared and request.shared:
        arrays = shared_inputs.read(request.shared)
        names = [name for name in arrays if name not in shared_inputs.LABELS]
        return [tf.TensorSpec(arrays[name].shape, arrays[name].dtype, name) for name in names]
    if not declared and request.inputs:
        made = [described.from_spec("", spec, request, "float32", 2) for spec in request.inputs]
        return [tf.TensorSpec(array.shape, array.dtype, spec.name) for array, spec in zip(made, request.inputs)]
    if not declared:
        raise Refusal(
            "The model does not say what inputs it takes. Give example inputs beside it, or describe each with "
            "--input, such as --input 1x224x224x3."
        )
    named = getattr(model, "_inputs_struct", None)
    return named if isinstance(named, Mapping) else declared


def _graph_file(path: Path, request: Request, notes: list[Note]) -> Frozen:
    graph = tf.compat.v1.GraphDef()
    try:
        if path.suffix.lower() == ".pbtxt":
            text_format.Parse(path.read_text(), graph)
        else:
            graph.ParseFromString(path.read_bytes())
        session = tf.compat.v1.Session(graph=imported(graph))
    except Exception as error:
        raise Refusal(f"{path} is not a frozen TensorFlow graph: {first_line(error)}. Export it again.") from None
    operations = session.graph.get_operations()
    if any(each.type in ("VariableV2", "VarHandleOp") for each in operations):
        raise Refusal(f"{path} has variables but not their values. Freeze it, or give the SavedModel's folder.")
    fetches = list(request.fetch) or _results(operations, notes)
    known = {each.name for each in operations}
    if missing := [name for name in fetches if name.partition(":")[0] not in known]:
        raise Refusal(f"The graph has no node {missing[0]}. Correct --fetch.")
    fetches = [name if ":" in name else f"{name}:0" for name in fetches]
    slots = [_slot(each.name, each.outputs[0]) for each in operations if each.type == "Placeholder"]

    def trial(arrays: dict[str, Any]) -> object:
        return session.run(fetches, {f"{name}:0": array for name, array in arrays.items()})

    with session:
        if request.shared:
            arrays = shared_inputs.for_graph(shared_inputs.read(request.shared), slots, request.batch, notes)
        else:
            arrays = described.for_graph(slots, request, trial, notes)
    return Frozen(graph, arrays, [f"{name}:0" for name in arrays], fetches, slots, partial(_named_as_nodes, fetches))


def _results(operations: list[Any], notes: list[Note]) -> list[str]:
    waited_for = {other.name for each in operations for other in each.control_inputs}
    found = [
        each.name
        for each in operations
        if each.outputs
        and not any(output.consumers() for output in each.outputs)
        and each.name not in waited_for
        and not each.type.startswith(NOT_RESULTS)
        and not _in_control_flow(each)
    ]
    if not found:
        raise Refusal("layerprof cannot tell which nodes are the graph's outputs. Name them with --fetch NODE.")
    notes.append(outputs_guessed(found))
    return found


def _in_control_flow(operation: Any) -> bool:
    """Loops and branches leave unread identities behind, which cannot be fetched."""
    while operation.type == "Identity":
        operation = operation.inputs[0].op
    return operation.type in ("Switch", "Enter")


def imported(graph_def: Any) -> Any:
    graph = tf.Graph()
    with graph.as_default():
        tf.graph_util.import_graph_def(graph_def, name="")
    return graph
