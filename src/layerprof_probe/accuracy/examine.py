"""One look at a model's values, from an `Examination` to what was `Examined`."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..inputs import shared_inputs
from ..protocol.errors import first_line, out_of_memory
from ..protocol.examination import SAME_DB, Examination, Examined
from ..runtimes.base import Arrays, Context, Tap, Workload
from .error import agreement_db
from .notes import tensor_folder_full, tensors_unreadable
from .outputs import outputs_on
from .pairing import row_errors
from .store import Store


def examine(workload: Workload, asked: Examination, context: Context) -> Examined:
    found = Examined(notes=context.notes)
    examples = [shared_inputs.read(file) for file in asked.examples]
    plain = [outputs_on(workload, file) for file in asked.examples]
    found.repeat_sqnr_db = agreement_db(plain[:1], [outputs_on(workload, asked.examples[0])])
    if not asked.places and not asked.candidates:
        return found
    try:
        tapped = _tap(workload, examples, asked, found)
    except Exception as error:
        if out_of_memory(error):
            raise
        found.notes.append(tensors_unreadable(first_line(error)))
        return found
    found.tapped_sqnr_db = None if tapped is None else agreement_db(plain, tapped)
    return found


def _tap(workload: Workload, examples: Sequence[Arrays], asked: Examination, found: Examined) -> list[Arrays] | None:
    is_reference, store = bool(asked.candidates), Store(Path(asked.tensors_folder))
    if found.repeat_sqnr_db is not None and found.repeat_sqnr_db < SAME_DB:
        places = [each.reference for each in asked.candidates] if is_reference else asked.places
        found.first_unsteady = _first_unsteady(workload, examples[0], places, is_reference, asked.pieces)
    if is_reference:
        found.rows, outputs = row_errors(workload, examples, asked, store)
        return outputs
    outputs = workload.tapped(examples, Tap(asked.places, store.put, pieces=asked.pieces))
    if store.is_full:
        found.notes.append(tensor_folder_full())
    return outputs


def _first_unsteady(
    workload: Workload, example: Arrays, places: Sequence[str], is_reference: bool, pieces: int
) -> str | None:
    sums: dict[str, set[int]] = {}

    def see(place: str, number: int, array: Any) -> None:
        sums.setdefault(place, set()).add(zlib.crc32(array.tobytes()))

    workload.tapped([example, example], Tap(places, see, is_reference, pieces=pieces))
    return next((place for place, seen in sums.items() if len(seen) > 1), None)
