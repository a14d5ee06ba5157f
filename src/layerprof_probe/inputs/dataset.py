"""Turns a dataset's sentences, images or sounds into .npz files of inputs."""

from __future__ import annotations

from collections.abc import Sequence

from ..protocol.errors import Refusal, first_line, out_of_memory
from ..protocol.messages import Request
from ..protocol.notes import Note
from . import shared_inputs
from .examples import Processor, Target, address_of
from .media import Kind


class Preparer:
    def __init__(self, home: str, fixed_tokens: int | None, request: Request, notes: list[Note]) -> None:
        target = Target(address_of(home), (), fixed_tokens, is_fixed=fixed_tokens is not None)
        self._processor = Processor(target, request, notes)

    def write(self, kind: Kind, items: Sequence[str], names: Sequence[str], files: Sequence[str]) -> list[str]:
        """An item is a text, or the path of an image or a sound. Returns the names of those that were cut to fit."""
        cut = []
        for item, name, file in zip(items, names, files):
            try:
                made = self._processor.run(kind, item, batch=1)
            except Exception as error:
                if isinstance(error, Refusal) or out_of_memory(error):
                    raise
                raise Refusal(f"The processor cannot read {name}: {first_line(error)}.") from None
            if not all(array.size for array in made.arrays.values()):
                raise Refusal(f"The processor makes nothing of {name}. Remove it from the dataset.")
            shared_inputs.write(file, made.arrays)
            if made.is_cut:
                cut.append(name)
        return cut
