"""What layerprof asks of the probe, and how the probe says no."""

from __future__ import annotations

import importlib
import re
import sys
from dataclasses import dataclass, field
from typing import Any

_EXTRAS = {"torch": "torch transformers", "onnx": "onnxruntime huggingface_hub", "tensorflow": "tensorflow keras"}
# How to get each package that a MODEL can need. The command names the packages themselves, since the model's
# environment need not have layerprof.
REMEDIES = {
    **{
        package: f"pip install {packages} (the extra layerprof[{extra}])"
        for extra, packages in _EXTRAS.items()
        for package in packages.split()
    },
    "mxnet": "make mxnet-env, and then pass --python .venv-mxnet",
    "gluoncv": "make mxnet-env, and then pass --python .venv-mxnet",
    "numpy": "pip install numpy",
}


class Refusal(Exception):
    """The request cannot be met. The message names the cause and the remedy."""


@dataclass(frozen=True)
class Input:
    """An input that the user described: a shape to fill with seeded values, or a .npy file."""

    name: str | None = None
    shape: list[int] | None = None
    dtype: str | None = None
    file: str | None = None


@dataclass(frozen=True)
class Request:
    """One measurement. None leaves the choice to the probe, which reports what it chose."""

    model: str = ""
    inputs: list[Input] = field(default_factory=list)
    fetch: list[str] = field(default_factory=list)
    seed: int = 0
    batch: int | None = None
    sequence_length: int = 128
    device: str | None = None
    threads: int | None = None
    runs: int | None = None
    warmup: int | None = None
    mode: str = "infer"
    new_tokens: int = 16
    compile: bool = False
    dtype: str | None = None
    trust_remote_code: bool = False
    allow_pickle: bool = False


def require(package: str) -> Any:
    """Import a framework, or refuse with the command that installs it."""
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        raise Refusal(
            f"This model needs {package}, which {sys.executable} does not have. Install it with: {REMEDIES[package]}; "
            "or name an environment that has it with --python."
        ) from None


def first_line(error: BaseException) -> str:
    """A framework's message, short enough to quote inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:400].rstrip(". ") if lines else type(error).__name__


def out_of_memory(error: object) -> bool:
    """Whether an error, or the text of one, is any framework's way of saying so."""
    words = r"MemoryError|out.of.memory|\bOOM\b|bad_alloc|bad allocation|(can't|cannot|failed to|unable to) allocate"
    return re.search(words, f"{type(error).__name__} {error}", re.IGNORECASE) is not None
