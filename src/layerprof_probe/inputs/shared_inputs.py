"""Gives one model's inputs to another: by name, else by order and shape."""

from __future__ import annotations

import zipfile
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from ..loading.packages import require
from ..protocol.errors import Refusal, first_line
from ..protocol.note_kinds import input_left_out, input_matched
from ..protocol.notes import Note
from ..runtimes.base import Arrays
from .described import Slot, describe, seeded

#: Inputs with these words in their names have a neutral value, and never stand in for each other.
ROLES = ("mask", "token_type", "position")
#: Datasets keep the right answers under these names. They go only to an input of the same name.
LABELS = ("label", "labels", "label_ids")


def read(file: str) -> Arrays:
    try:
        with require("numpy").load(file, allow_pickle=False) as archive:
            arrays = {name: archive[name] for name in archive.files}
    except Exception as error:
        raise Refusal(
            f"{file} is not a .npz file of numbers ({first_line(error)}). Save it with numpy.savez."
        ) from None
    return {name: array.astype(array.dtype.newbyteorder("="), order="C") for name, array in arrays.items()}


def write(file: Any, arrays: Arrays) -> None:
    """As numpy.savez, which would take some names for its own keywords."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                require("numpy").lib.format.write_array(member, array, allow_pickle=False)


def matched(arrays: Arrays, slots: Sequence[Slot], by_name_only: Collection[str], notes: list[Note]) -> Arrays:
    """By the names of the slots. An input with no slot is left out."""
    declared = {slot.name: slot for slot in slots}
    found = {
        name: _batched(array, declared.get(name))
        for name, array in arrays.items()
        if name in (*declared, *by_name_only)
    }
    required = [slot for slot in slots if not role(slot.name)]
    is_named = bool(required) and all(slot.name in found for slot in required)
    others = [name for name in arrays if name not in found]
    candidates = [name for name in others if name not in LABELS]
    # Of more arrays than places, token types and positions are the ones that a model may not take.
    if len(candidates) > sum(slot.name not in found for slot in slots):
        candidates.sort(key=lambda name: role(name) not in (None, "mask"))
    for name in [*candidates, *(name for name in others if name in LABELS)]:
        array = arrays[name]
        free = [slot for slot in slots if slot.name not in found and _may_stand_in(name, slot, slots, is_named)]
        if slot := next((each for each in free if fits(_batched(array, each), each)), None):
            found[slot.name] = _batched(array, slot)
            note = input_matched(name, slot.name)
        else:
            # With no sizes, so that examples of many lengths give one note.
            note = input_left_out(name)
        if note not in notes and name not in LABELS:
            notes.append(note)
    return found


def _may_stand_in(name: str, slot: Slot, slots: Sequence[Slot], is_named: bool) -> bool:
    """`is_named` says that the example has every required input under the model's own name."""
    if name in LABELS:
        return False
    if role(name) and role(slot.name):
        return role(name) == role(slot.name)
    if role(name):
        # An exporter may have named a mask anything, but the data comes first.
        is_data = "ids" in slot.name or (slot is slots[0] and name.endswith(("_ids", "attention_mask")))
        return not is_data
    return not is_named


def for_graph(arrays: Arrays, slots: Sequence[Slot], batch: int | None, notes: list[Note]) -> Arrays:
    """A mask, token types or positions that the example lacks get their neutral values."""
    found = repeated(matched(arrays, slots, (), notes), batch)
    for slot in slots:
        data = sequence_for(slot.name, found)
        if slot.name not in found and has_neutral_value(slot) and data is not None:
            found[slot.name] = neutral(slot, data.shape[:2])
        if slot.name not in found or not fits(found[slot.name], slot):
            raise _misfit(slot, arrays)
    return {slot.name: found[slot.name].astype(str if slot.dtype == "string" else slot.dtype) for slot in slots}


def _misfit(slot: Slot, arrays: Arrays) -> Refusal:
    wanted = f"{slot.name} as {'x'.join(str(axis or 'N') for axis in slot.shape or ())}:{slot.dtype}"
    given = ", ".join(describe(arrays))
    any_size = replace(slot, shape=[None] * len(slot.shape or ()))
    meant = arrays.get(slot.name, next(iter(arrays.values()), None))
    if meant is not None and fits(meant, any_size) and not fits(meant, slot):
        return Refusal(
            f"The model takes {wanted}, a fixed size, and was given {given}. Give inputs of that size, or export the "
            "model with dynamic axes."
        )
    return Refusal(
        f"The model takes {wanted}, and the shared inputs have nothing that fits: {given}. Give both models the same "
        "inputs, with --input or --dataset."
    )


def has_neutral_value(slot: Slot) -> bool:
    """Positions that are floats are data, such as those of particles."""
    return role(slot.name) == "mask" or (role(slot.name) is not None and "float" not in slot.dtype)


def neutral(slot: Slot, shape: Sequence[int]) -> Any:
    """A padding mask marks what is left out, and any other mask what is kept."""
    if "padding" in slot.name:
        return require("numpy").zeros(shape, slot.dtype)
    return seeded(slot.name, shape, slot.dtype, 0, 1)


def sequence_for(name: str, arrays: Arrays) -> Any | None:
    """The data whose rows and length a mask, token types or positions of this name follow. Ids come first."""
    names = [key for key, array in arrays.items() if not role(key) and array.ndim in (2, 3)]
    names.sort(key=lambda key: (("decoder" in key) != ("decoder" in name), "int" not in str(arrays[key].dtype)))
    return arrays[names[0]] if names else None


def repeated(arrays: Arrays, batch: int | None) -> Arrays:
    """An example with one row fills a batch."""
    is_single = batch and all(len(array) == 1 for array in arrays.values() if array.ndim > 1)
    return {name: array.repeat(batch, 0) if is_single and array.ndim > 1 else array for name, array in arrays.items()}


def fits(array: Any, slot: Slot) -> bool:
    """A slot with no type takes any. A mask may be of whole numbers on one side and of floats on the other."""
    if slot.dtype and ("float" in slot.dtype) != (array.dtype.kind == "f") and role(slot.name) != "mask":
        return False
    sizes = zip(slot.shape or (), array.shape)
    is_same = all(axis == size for axis, size in sizes if isinstance(axis, int))
    return not slot.shape or (len(slot.shape) == array.ndim and is_same)


def _batched(array: Any, slot: Slot | None) -> Any:
    """An example is often saved without its batch's axis."""
    return array[None] if slot and slot.shape and len(slot.shape) == array.ndim + 1 else array


def role(name: str) -> str | None:
    return next((word for word in ROLES if word in name.lower()), None)
