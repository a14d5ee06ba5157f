"""Every form of TensorFlow model as one frozen graph: the only form whose step statistics have shapes and memory."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from ...inputs import described
from ...loading.packages import require
from ...protocol.errors import WEIGHTS_ONLY, Refusal, first_line
from ...protocol.messages import Request
from ...protocol.notes import Note
from ..base import Live
from ..shared.notes import random_weights
from .notes import outputs_guessed, signature_chosen

#: Nodes that nothing reads, but that are not results either.
NOT_RESULTS = ("Const", "NoOp", "Placeholder", "Assert", "Save", "Restore", "Assign", "Var", "Init", "Exit", "Switch")


@dataclass(frozen=True)
class Frozen:
    graph: Any
    #: Arrays by input name, and the tensor that each one feeds.
    arrays: dict[str, Any]
    tensors: list[str]
    fetches: list[str]
    #: Runs the model in the form that the user has it, where that is not this graph.
    native: Callable[[], object] | None = None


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

    @tf.function(autograph=True)
    def function(*tensors: Any) -> Any:
        fed = dict(zip(places, tensors))
        result = call(tf.nest.pack_sequence_as(structure, [fed.get(place, leaf) for place, leaf in enumerate(leaves)]))
        return [each for each in tf.nest.flatten(result) if tf.is_tensor(each)]

    if given is None:
        slots = [_slot(name, leaves[place]) for name, place in zip(names, places)]
        arrays = described.for_graph(slots, request, lambda arrays: function(*arrays.values()), notes)
    else:
        own = {name: np.asarray(leaves[place]) for name, place in zip(names, places)}
        arrays = described.overridden(own, request, lambda arrays: function(*arrays.values()), sized)
    constants = [tf.constant(array) for array in arrays.values()]
    concrete = function.get_concrete_function(*constants)
    try:
        frozen = convert_variables_to_constants_v2(concrete, lower_control_flow=True, aggressive_inlining=True)
    except Exception as error:
        raise Refusal(
            f"TensorFlow cannot freeze this model ({first_line(error)}), and only a frozen graph reports its layers. "
            "Leave out whatever updates a variable or uses a lookup table."
        ) from None
    feeds, fetches = ([tensor.name for tensor in side] for side in (frozen.inputs, frozen.outputs))

    def native() -> object:
        return [result.numpy() for result in function(*constants)]

    return Frozen(frozen.graph.as_graph_def(), arrays, feeds, list(request.fetch) or fetches, native)


def _name(leaf: Any, place: int, given: Any) -> str:
    return (getattr(leaf, "name", None) if given is None else None) or f"input{place}"


def _declared(model: Any, request: Request) -> Any:
    """The inputs that the model says that it takes, or else those that the user described, in order."""
    if hasattr(model, "structured_input_signature"):
        args, kwargs = model.structured_input_signature
        return kwargs or args
    declared = getattr(model, "input_signature", None) or getattr(model, "inputs", None)
    if not declared and request.inputs:
        arrays = [described.from_spec("", spec, request, "float32", 2) for spec in request.inputs]
        return [tf.TensorSpec(array.shape, array.dtype, spec.name) for array, spec in zip(arrays, request.inputs)]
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
        arrays = described.for_graph(slots, request, trial, notes)
    return Frozen(graph, arrays, [f"{name}:0" for name in arrays], fetches)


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
