"""Runs a Transform by the same code that its recipe will have, so that the two cannot differ."""

from __future__ import annotations

import importlib
import inspect
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...protocol.transforms import Call
from ..base import Job


@dataclass(frozen=True)
class Expression:
    """Code, where other values are written as literals."""

    text: str

    def __repr__(self) -> str:
        return self.text


def run(function: Callable[..., None], source: Any, job: Job, imports: Sequence[str] = (), **values: Any) -> Call:
    """A value that is a Path must be in the job's data folder."""
    files = [value for value in values.values() if isinstance(value, Path)]
    arguments = [
        f"{name}=HERE / {value.name!r}" if isinstance(value, Path) else f"{name}={value!r}"
        for name, value in values.items()
    ]
    known = {"HERE": job.data_folder, **{name: importlib.import_module(name) for name in imports}}
    function(source, job.target, **eval(f"dict({', '.join(arguments)})", known))
    return Call(function.__name__, inspect.getsource(function), arguments, list(map(str, files)), list(imports))


def path_from(script_folder: Path, path: Path) -> str:
    """As code. It is relative, so that a project can be moved along with its recipe."""
    try:
        relative = Path(os.path.relpath(path.absolute(), script_folder)).as_posix()
    except ValueError:  # another drive, on Windows
        return f"Path({str(path.absolute())!r})"
    return f"(HERE / {relative!r}).resolve()"
