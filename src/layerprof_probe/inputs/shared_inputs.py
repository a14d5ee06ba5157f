"""Gives one model's inputs to another: by name, else by order and shape."""

from __future__ import annotations

import zipfile
from collections.abc import Collection, Sequence
from typing import Any

from ..loading.packages import require
from ..protocol.errors import Refusal, first_line
from ..protocol.note_kinds import input_left_out, input_matched
from ..protocol.notes import Note
from ..runtimes.base import Arrays
from .described import Slot, describe, seeded

#: Inputs with these words in their names have a neutral value, and never stand in for each other.
ROLES = ("mask", "token_type", "position")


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
    for name, array in arrays.items():
        if name in declared or name in by_name_only:
            continue
        free = [slot for slot in slots if slot.name not in found and len({role(slot.name), role(name)} - {None}) < 2]
        if slot := next((each for each in free if fits(_batched(array, each), each)), None):
            found[slot.name] = _batched(array, slot)
            note = input_matched(name, slot.name)
        else:
            note = input_left_out(describe({name: array})[0])
        if note not in notes:
            notes.append(note)
    return found


def for_graph(arrays: Arrays, slots: Sequence[Slot], batch: int | None, notes: list[Note]) -> Arrays:
    """A mask or token types that only this graph takes get their neutral values."""
    found = repeated(matched(arrays, slots, (), notes), batch)
    ids = next((array for array in found.values() if array.dtype.kind in "iu" and array.ndim == 2), None)
    for slot in slots:
        if slot.name not in found and role(slot.name) and ids is not None:
            found[slot.name] = seeded(slot.name, ids.shape, slot.dtype, 0, 1)
        if slot.name not in found or not fits(found[slot.name], slot):
            wanted = "x".join(str(axis or "N") for axis in slot.shape or ())
            raise Refusal(
                f"The model takes {slot.name} as {wanted}:{slot.dtype}, and the shared inputs have nothing that fits: "
                f"{', '.join(describe(arrays))}. Give both models the same inputs, with --input or --dataset."
            )
    return {slot.name: found[slot.name].astype(slot.dtype) for slot in slots}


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
