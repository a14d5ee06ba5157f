"""The options of a run, checked before anything is loaded."""

import math
import re
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rapidfuzz.distance import Levenshtein

from layerprof_probe.inputs import media
from layerprof_probe.protocol.errors import Refusal
from layerprof_probe.protocol.messages import Input, Request
from layerprof_probe.protocol.options import DECLARED, Options, flag

from .._model.dtypes import BYTES, canonical
from .._model.errors import InputError, unknown

MOST_INPUT_ELEMENTS = 2**34
TYPES = typing.get_type_hints(Options)


def checked(settings: Mapping[str, Any]) -> Options:
    """None stands for an option's default."""
    given = {name: value for name, value in settings.items() if value is not None}
    for name, value in given.items():
        declared = DECLARED[name]
        if declared.least is not None:
            check_whole_number(flag(name), value, declared.least)
        if declared.choices and value not in declared.choices:
            raise unknown(name, str(value), declared.choices)
        if TYPES[name] == float | None and not value > 0:
            raise InputError(f"{flag(name)} must be a number of {declared.metavar.lower()} above 0, not {value}.")
    for option in given.get("option", ()):
        if not re.fullmatch(r"\s*[\w.]+\s*=.*", option):
            raise InputError(f"--option {option} is not of the form KEY=VALUE.")
    if "device" in given:
        _check_device(str(given["device"]))
    _check_keywords(given.get("arg", ()))
    return Options(**given)


def check_whole_number(name: str, value: Any, least: int) -> None:
    if value is not None and (type(value) is not int or value < least):
        raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}.")


def _check_device(name: str) -> None:
    """Only a runtime knows its plug-ins' devices, but a slip in the commonest name need not wait for one to load."""
    if not re.fullmatch(r"cpu|(?!cpu:)[a-z][a-z0-9_]*(:\d{1,3})?", name):
        raise InputError(f"--device {name} is not of the form of cpu, cuda, cuda:1, mps or xpu.")
    if Levenshtein.distance(name.partition(":")[0], "cuda") == 1:
        raise unknown("device", name, ["cpu", "cuda", "mps", "xpu"])


def _check_keywords(given: Sequence[str]) -> None:
    names = [text.partition("=")[0].strip() for text in given]
    for text, name in zip(given, names, strict=True):
        if "=" not in text or not name.isidentifier():
            raise InputError(f"--arg {text} is not of the form NAME=VALUE, with the name of a Python parameter.")
        if names.count(name) > 1:
            raise InputError(f"--arg {name} is given twice. Give it once.")


def named_files(options: Options, folder: Path = Path()) -> dict[str, Path]:
    """The checkpoint and the example's file, by option. One that is missing is refused."""
    found = {}
    if options.weights is not None:
        found["weights"] = file = folder / options.weights
        if file.is_dir():
            raise InputError(
                f"--weights {file} is a folder. Name one file in it, or run a saved model's folder as MODEL."
            )
        if not file.is_file():
            raise InputError(f"There is no file {file}. Check --weights.")
    try:
        if options.example is not None and (example := media.file_of(options.example, folder)):
            found["example"] = example
    except Refusal as error:
        raise InputError(str(error)) from None
    return found


def request(options: Options, model: str, folder: Path = Path()) -> Request:
    settings = options.settings()
    settings.update((name, str(file)) for name, file in named_files(options, folder).items())
    return Request(**settings, model=model, inputs=[parse_input(text) for text in options.input])


def parse_input(text: str, folder: Path = Path()) -> Input:
    """[NAME=]1x3x224x224[:float32] or [NAME=]FILE.npy"""
    name, _, value = ("", "", text) if "=" not in text or (folder / text).is_file() else text.partition("=")
    if shaped := re.fullmatch(r"(\d+(?:\s*[x×,]\s*\d+)*)?(?::(\w+))?", value.strip().lower()):
        shape = [int(size) for size in re.findall(r"\d+", shaped[1] or "")]
        dtype = canonical(shaped[2]) if shaped[2] else None
        made = [each for each in BYTES if each not in ("bfloat16", "float8", "float4", "float4x2", "int4", "uint4")]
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
