"""The options of a run, checked before anything is loaded."""

import math
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from layerprof_probe.request import Input, Request

from .._model.dtypes import BYTES, canonical
from .._model.errors import InputError, unknown

CHOICES = {
    "device": ("cpu", "cuda"),
    "mode": ("infer", "train", "generate"),
    "dtype": ("float32", "float16", "bfloat16", "half"),
}
LEAST = {
    "batch": 1,
    "sequence_length": 1,
    "threads": 1,
    "runs": 1,
    "warmup": 0,
    "processes": 1,
    "seed": 0,
    "new_tokens": 2,
}
MOST_INPUT_ELEMENTS = 2**34


@dataclass(frozen=True, kw_only=True)
class Options:
    input: Sequence[str] = ()
    fetch: Sequence[str] = ()
    seed: int = 0
    batch: int | None = None
    sequence_length: int = 128
    device: str | None = None
    threads: int | None = None
    runs: int | None = None
    warmup: int | None = None
    processes: int = 1
    python: str | None = None
    timeout: float | None = None
    mode: str = "infer"
    new_tokens: int = 16
    compile: bool = False
    dtype: str | None = None
    trust_remote_code: bool = False
    allow_pickle: bool = False

    def __post_init__(self) -> None:
        for name, least in LEAST.items():
            value = getattr(self, name)
            if value is not None and (type(value) is not int or value < least):
                raise InputError(f"--{name.replace('_', '-')} must be a whole number, {least} or more, not {value!r}.")
        for name, choices in CHOICES.items():
            if getattr(self, name) not in (None, *choices):
                raise unknown(name, str(getattr(self, name)), choices)
        if self.timeout is not None and not self.timeout > 0:
            raise InputError(f"--timeout must be a number of seconds above 0, not {self.timeout}.")

    def request(self, model: str) -> Request:
        shared = {each.name: getattr(self, each.name) for each in fields(Request) if hasattr(self, each.name)}
        return Request(model=model, inputs=[parse_input(text) for text in self.input], **shared)

    def settings(self) -> dict[str, Any]:
        """Those that differ from the defaults."""
        given = asdict(self) | {"input": list(self.input) or (), "fetch": list(self.fetch) or ()}
        return {each.name: given[each.name] for each in fields(self) if given[each.name] != each.default}


def parse_input(text: str, folder: Path = Path()) -> Input:
    """[NAME=]1x3x224x224[:float32] or [NAME=]FILE.npy"""
    name, _, value = ("", "", text) if "=" not in text or (folder / text).is_file() else text.partition("=")
    if shaped := re.fullmatch(r"(\d+(?:\s*[x×,]\s*\d+)*)?(?::(\w+))?", value.strip().lower()):
        shape = [int(size) for size in re.findall(r"\d+", shaped[1] or "")]
        dtype = canonical(shaped[2]) if shaped[2] else None
        made = [each for each in BYTES if each not in ("bfloat16", "float8", "int4", "uint4")]
        if shaped[2] and dtype not in made:
            raise unknown("input type", shaped[2], made)
        if math.prod(shape) > MOST_INPUT_ELEMENTS:
            raise InputError(f"--input {text} has over 2^34 elements, which is the limit. Check the shape.")
        if shape or dtype:
            return Input(name or None, shape, dtype)
    if (folder / value).is_file():
        return Input(name or None, file=str((folder / value).absolute()))
    raise InputError(
        f"--input {text} is neither a shape nor a file that exists. Write NAME=1x3x224x224:float32 or NAME=FILE.npy."
    )
