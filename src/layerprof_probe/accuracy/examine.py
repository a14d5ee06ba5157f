"""One look at a model's values, from a folder's `Examination` to its `Examined`."""

from __future__ import annotations

import json
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..inputs import shared_inputs
from ..protocol.errors import Refusal, first_line, out_of_memory
from ..protocol.examination import EXAMINATION, INPUTS, Candidate, Examination, Examined, outputs_file
from ..protocol.messages import RESULT
from ..runtimes.base import Arrays, Context, Examiner, Live, Spec, Tap
from .error import SAME_DB, agreement_db
from .notes import tensor_folder_full, tensors_unreadable
from .pairing import row_errors
from .store import Store


def examine(spec: Spec, context: Context, live: Live | None) -> None:
    fields = json.loads((context.folder / EXAMINATION).read_text(encoding="utf-8"))
    asked = Examination(**{**fields, "candidates": [Candidate(**each) for each in fields["candidates"]]})
    found = Examined(is_supported=spec.examine is not None, notes=context.notes)
    if spec.examine:
        _examine(spec.examine(context, live), asked, context.folder, found)
    (context.folder / RESULT).write_text(json.dumps(found, default=vars), encoding="utf-8")


def _examine(examiner: Examiner, asked: Examination, folder: Path, found: Examined) -> None:
    shared_inputs.write(folder / INPUTS, examiner.inputs())
    files = asked.examples or [str(folder / INPUTS)]
    # The reference's outputs are known by now, but for those that it is tapped on.
    for number, file in enumerate(files[: asked.tapped] if asked.other_folder else files):
        shared_inputs.write(folder / outputs_file(number), _outputs(examiner, file))
    examples = [shared_inputs.read(file) for file in files[: asked.tapped]]
    plain = [shared_inputs.read(str(folder / outputs_file(number))) for number in range(len(examples))]
    found.repeat_sqnr_db = agreement_db(plain[:1], [examiner.outputs(examples[0])])
    if not asked.places and not asked.candidates:
        return
    try:
        tapped = _tap(examiner, examples, asked, folder, found)
    except Exception as error:
        if out_of_memory(error):
            raise
        found.notes.append(tensors_unreadable(first_line(error)))
        return
    found.tapped_sqnr_db = None if tapped is None else agreement_db(plain, tapped)


def _outputs(examiner: Examiner, file: str) -> Arrays:
    example = shared_inputs.read(file)
    try:
        return examiner.outputs(example)
    except Exception as error:
        if out_of_memory(error) or Path(file).name == INPUTS:
            raise
        raise Refusal(f"The model does not accept the example {file}: {first_line(error)}.") from None


def _tap(
    examiner: Examiner, examples: Sequence[Arrays], asked: Examination, folder: Path, found: Examined
) -> list[Arrays] | None:
    is_reference = asked.other_folder is not None
    if found.repeat_sqnr_db is not None and found.repeat_sqnr_db < SAME_DB:
        places = [each.reference for each in asked.candidates] if is_reference else asked.places
        found.first_unsteady = _first_unsteady(examiner, examples[0], places, is_reference, asked.pieces)
    if asked.other_folder:
        found.rows, outputs = row_errors(examiner, examples, asked, Store(Path(asked.other_folder)))
        return outputs
    store = Store(folder)
    outputs = examiner.tapped(examples, Tap(asked.places, store.put, pieces=asked.pieces))
    if store.is_full:
        found.notes.append(tensor_folder_full())
    return outputs


def _first_unsteady(
    examiner: Examiner, example: Arrays, places: Sequence[str], is_reference: bool, pieces: int
) -> str | None:
    sums: dict[str, set[int]] = {}

    def see(place: str, number: int, array: Any) -> None:
        sums.setdefault(place, set()).add(zlib.crc32(array.tobytes()))

    examiner.tapped([example, example], Tap(places, see, is_reference, pieces=pieces))
    return next((place for place, seen in sums.items() if len(seen) > 1), None)
