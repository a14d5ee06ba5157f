"""Arrays for the inputs that a user described or that a graph declares."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..loading.packages import require
from ..protocol.errors import Refusal, first_line, out_of_memory, suggestion
from ..protocol.messages import Input, Request
from ..protocol.notes import Note
from .notes import dynamic_axes_set, integer_inputs_are_random, setting_inputs_set

IMAGE_SIDE, AUDIO_SAMPLES = 224, 16_000
#: Bounds to try for ids, widest first, when a graph does not say how large its tables are.
ID_BOUNDS = (1000, 100, 10, 2, 1)
#: A float input with no more values than this is a setting, such as a speed or a scale, and not data.
SETTING_VALUES = 4


@dataclass(frozen=True)
class Slot:
    """An input that a graph declares. An axis is a size, a symbol, or None; a shape of None has unknown rank."""

    name: str
    shape: Sequence[int | str | None] | None
    dtype: str


def by_name(given: Sequence[Input], names: Sequence[str]) -> dict[str, Input]:
    """Match the user's inputs to the model's, refusing names that it does not have."""
    matched: dict[str, Input] = {}
    for spec in given:
        name = spec.name
        if name is None:
            if len(names) != 1:
                raise Refusal(f"The model has {len(names)} inputs ({', '.join(names)}): say which, as --input NAME=...")
            name = names[0]
        if name not in names:
            hint = suggestion(name, names)
            raise Refusal(f"The model has no input named {name}. Its inputs are: {', '.join(names)}.{hint}")
        if name in matched:
            raise Refusal(f"The input {name} is given twice. Give --input once for each input.")
        matched[name] = spec
    return matched


def is_length(name: str) -> bool:
    return re.search(r"(?i)(?<![a-z])(seq)?len(gth)?s?(?![a-z])|(?-i:[a-z]Len(gth)?s?(?![a-z]))", name) is not None


def seeded(name: str, shape: Sequence[int], dtype: str, seed: int, id_bound: int) -> Any:
    """Values that are valid for an input of this name: masks are all on, segments zero, and ids in range."""
    np = require("numpy")
    if dtype in ("string", "object"):
        raise Refusal(f"The input {name} holds text, which cannot be made up. Give it as --input {name}=FILE.npy.")
    random = np.random.default_rng([seed, *name.encode()])
    word = name.lower()
    if "mask" in word:
        values = np.ones(shape)
    elif np.dtype(dtype).kind == "f":
        values = random.standard_normal(shape, dtype=np.float32)
    elif dtype == "bool" or "token_type" in word or "segment" in word:
        values = np.zeros(shape)
    elif "position" in word and shape:
        values = np.broadcast_to(np.arange(shape[-1]), shape)
    else:
        values = random.integers(0, min(id_bound, np.iinfo(dtype).max), shape)
    return np.array(values, dtype=dtype, order="C")


def from_spec(name: str, spec: Input, request: Request, dtype: str, id_bound: int) -> Any:
    """The array for one --input. `dtype` is the model's own, used where the user named none."""
    if spec.file is None:
        shape = list(spec.shape or ())
        if shape and request.batch:
            shape[0] = request.batch
        return seeded(name, shape, spec.dtype or dtype, request.seed, id_bound)
    np = require("numpy")
    try:
        with Path(spec.file).open("rb") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except (OSError, ValueError) as error:
        raise Refusal(
            f"{spec.file} is not a plain .npy array ({first_line(error)}). Save one array of numbers with numpy.save."
        ) from None
    if request.batch and array.ndim and len(array):
        array = array[np.arange(request.batch) % len(array)]
    return np.array(array, dtype=array.dtype.newbyteorder("="), order="C")


def for_graph(
    slots: Sequence[Slot], request: Request, trial: Callable[[dict[str, Any]], object], notes: list[Note]
) -> dict[str, Any]:
    """Arrays for all of a graph's inputs, which `trial` has been seen to accept."""
    given = by_name(request.inputs, [slot.name for slot in slots])
    made = [slot for slot in slots if slot.name not in given or given[slot.name].file is None]
    has_ids = any("int" in slot.dtype for slot in made)
    failure: Exception | None = None
    for bound in ID_BOUNDS if has_ids else ID_BOUNDS[:1]:
        arrays, chosen = _fill(slots, given, request, bound)
        settings = _settings(arrays, slots, made)
        arrays |= {name: require("numpy").full_like(arrays[name], value) for name, value in settings.items()}
        try:
            trial(arrays)
        except Exception as error:
            if out_of_memory(error):
                raise
            failure = failure or error
            continue
        if chosen:
            notes.append(dynamic_axes_set(list(chosen), list(chosen.values())))
        if settings:
            notes.append(setting_inputs_set(list(settings), list(settings.values())))
        if any("int" in slot.dtype and slot.name not in settings for slot in made):
            notes.append(integer_inputs_are_random(bound))
        return arrays
    assert failure is not None
    if given or chosen or request.batch:
        raise Refusal(
            f"The model does not accept the inputs {', '.join(describe(arrays))}: {first_line(failure)}. "
            "Give inputs that it accepts with --input NAME=SHAPE or NAME=FILE.npy."
        )
    raise failure


def _settings(arrays: dict[str, Any], slots: Sequence[Slot], made: Sequence[Slot]) -> dict[str, int]:
    """Values for the inputs that decide how much work is done, where random ones would mislead."""
    data = {name: array for name, array in arrays.items() if array.ndim > 1 and not is_length(name)}
    declared, found = {slot.name: slot for slot in slots}, {}
    for slot in made:
        array = arrays[slot.name]
        is_short = array.ndim <= 1 or array.size == len(array)
        if is_length(slot.name) and array.dtype.kind in "iu" and is_short and data:
            sibling = max(data, key=lambda name: difflib.SequenceMatcher(None, name, slot.name).ratio())
            found[slot.name] = _length(data[sibling].shape, declared[sibling])
        elif array.dtype.kind == "f" and array.ndim <= 1 and array.size <= SETTING_VALUES and len(arrays) > 1:
            found[slot.name] = 1
    return found


def _length(shape: Sequence[int], declared: Slot) -> int:
    """The last axis that the graph leaves open, other than the batch's. Else the second."""
    axes = declared.shape or ()
    open_axes = [
        size for axis, size in zip(axes[1:], shape[1:]) if not isinstance(axis, int) and "batch" not in str(axis)
    ]
    is_sequence_first = len(axes) > 1 and "batch" in str(axes[1])
    return int(shape[0] if is_sequence_first else open_axes[-1] if open_axes else shape[1])


def overridden(
    own: dict[str, Any], request: Request, trial: Callable[[dict[str, Any]], object], sized: bool
) -> dict[str, Any]:
    """The arrays that came with a model, with those that the user gave in their places.

    `sized` says that they were made for the request's batch size.
    """
    arrays = dict(own)
    for name, spec in by_name(request.inputs, list(own)).items():
        dtype = own[name].dtype
        bound = max(1, int(own[name].max(initial=0)) + 1) if dtype.kind in "iu" else 2
        arrays[name] = from_spec(name, spec, request, dtype.name, bound)
        arrays[name] = arrays[name].astype(dtype) if spec.file else arrays[name]
    if request.inputs:
        check_accepted(trial, arrays, own, describe)
    elif not sized:
        check_batch(own, request)
    return arrays


def check_batch(own: dict[str, Any], request: Request) -> None:
    if request.batch and batch_size(own) != request.batch:
        raise Refusal(
            f"--batch {request.batch} cannot change the inputs that came with the model. Give its factory a "
            "batch_size parameter, or describe the inputs with --input."
        )


def check_accepted(trial: Callable[[Any], object], given: Any, own: Any, words: Callable[[Any], list[str]]) -> None:
    """A model that fails on the user's inputs is at fault only if it fails on its own too."""
    try:
        trial(given)
    except Exception as error:
        if out_of_memory(error):
            raise
        remedy = "Correct --input."
        if words(own):
            trial(own)
            remedy = f"It runs on {', '.join(words(own))}: correct the input's size to match."
        raise Refusal(f"The model does not accept {', '.join(words(given))}: {first_line(error)}. {remedy}") from None


def describe(arrays: dict[str, Any]) -> list[str]:
    """Arrays or tensors in the notation of --input."""
    return [
        f"{name}={'x'.join(map(str, array.shape))}:{str(array.dtype).rpartition('.')[2]}"
        for name, array in arrays.items()
    ]


def batch_size(arrays: dict[str, Any]) -> int | None:
    return next((int(array.shape[0]) for array in arrays.values() if len(array.shape) > 1), None)


def named_batch_size(arrays: dict[str, Any], slots: Sequence[Slot]) -> int | None:
    """The size of the axis that a graph itself calls its batch, which need not be the first."""
    axes = (pair for slot in slots if slot.name in arrays for pair in zip(slot.shape or (), arrays[slot.name].shape))
    return next((int(size) for axis, size in axes if "batch" in str(axis).lower()), None)


def _fill(
    slots: Sequence[Slot], given: dict[str, Input], request: Request, id_bound: int
) -> tuple[dict[str, Any], dict[str, int]]:
    """The arrays, and the sizes that were chosen for dynamic axes."""
    arrays: dict[str, Any] = {}
    bound: dict[str, int] = {}
    chosen: dict[str, int] = {}
    for slot in slots:
        if slot.name in given:
            array = from_spec(slot.name, given[slot.name], request, slot.dtype, id_bound)
            arrays[slot.name] = _fitted(slot, array, from_file=given[slot.name].file is not None)
            bound.update((axis, size) for axis, size in zip(slot.shape or (), array.shape) if isinstance(axis, str))
    batch = named_batch_size(arrays, slots) or batch_size(arrays) or request.batch or 1
    for slot in slots:
        if slot.name in arrays:
            continue
        if slot.shape is None:
            raise Refusal(f"The model does not say what shape {slot.name} has. Give --input {slot.name}=SHAPE.")
        shape = []
        for position, axis in enumerate(slot.shape):
            if isinstance(axis, int):
                shape.append(axis)
            elif axis in bound:
                shape.append(bound[axis])
            else:
                size = _axis_size(slot, position, batch, request.sequence_length)
                shape.append(chosen.setdefault(axis or f"{slot.name}[{position}]", size))
        arrays[slot.name] = seeded(slot.name, shape, slot.dtype, request.seed, id_bound)
    if request.batch and not any(array.shape[:1] == (request.batch,) for array in arrays.values()) and not chosen:
        raise Refusal(
            f"The model's inputs have a fixed size ({', '.join(describe(arrays))}), so --batch {request.batch} "
            "cannot apply. Export it with a dynamic batch axis."
        )
    return {slot.name: arrays[slot.name] for slot in slots}, chosen


def _fitted(slot: Slot, array: Any, from_file: bool) -> Any:
    """The array, if the graph can take it. NumPy saves 64-bit numbers by default, so a file's are converted."""
    np = require("numpy")
    if from_file and slot.dtype != "string" and np.can_cast(array.dtype, slot.dtype, "same_kind"):
        array = array.astype(slot.dtype)
    # A graph that leaves an input's shape out reads as if it took a scalar.
    declared = slot.shape or array.shape
    fits = len(declared) == array.ndim and all(
        not isinstance(axis, int) or axis == size for axis, size in zip(declared, array.shape)
    )
    if not fits or slot.dtype not in (str(array.dtype), "string"):
        wanted = "x".join(str(axis or "N") for axis in declared)
        raise Refusal(
            f"The model takes {slot.name} as {wanted}:{slot.dtype}, but was given {describe({slot.name: array})[0]}. "
            "Correct --input or --batch."
        )
    return array


def _axis_size(slot: Slot, position: int, batch: int, sequence_length: int) -> int:
    shape = slot.shape or ()
    word = str(shape[position] or "").lower()
    if "batch" in word:
        return batch
    if "past" in word and "+" not in word:
        return 0
    if "seq" in word or "token" in word:
        return sequence_length
    if "sample" in word:
        return AUDIO_SAMPLES
    if position == 0:
        return batch
    if len(shape) == 4:
        channels_last = shape[3] in (1, 3, 4) or "channel" in str(shape[3]).lower()
        return 3 if position == (3 if channels_last else 1) else IMAGE_SIDE
    return sequence_length
