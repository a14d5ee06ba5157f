"""A MODEL that is FILE.py:FUNCTION."""

from __future__ import annotations

import importlib.util
import inspect
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .errors import WEIGHTS_ONLY, Refusal, first_line
from .packages import install_commands, require
from .protocol import Request
from .runtime import Context, Live

MODULE = "layerprof_factory"


def factory_file(model: str) -> Path | None:
    """The file of a MODEL that is FILE.py:FUNCTION."""
    file = model.rpartition(":")[0]
    return Path(file) if file.lower().endswith(".py") else None


def from_factory(file: Path, name: str, context: Context) -> Live:
    if not file.is_file():
        raise Refusal(f"There is no file {file}. Check the path before the colon.")
    sys.path.insert(0, str(file.resolve().parent))
    _make_importable(file, context.folder)
    # Under its own name the file could hide a package: transformers imports one called `kernels`.
    spec = importlib.util.spec_from_file_location(MODULE, file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
        return _call_factory(module, file, name, context.request)
    except ModuleNotFoundError as error:
        if error.name in install_commands():
            require(error.name)
        raise


def _make_importable(file: Path, folder: Path) -> None:
    """A worker that is spawned imports the module by its name, to find the classes that it is sent."""
    (folder / "imports").mkdir()
    loader = f"__file__ = {str(file.resolve())!r}\nexec(compile(open(__file__, 'rb').read(), __file__, 'exec'))\n"
    (folder / "imports" / f"{MODULE}.py").write_text(loader, encoding="utf-8")
    sys.path.append(str(folder / "imports"))


def _call_factory(module: Any, file: Path, name: str, request: Request) -> Live:
    factory = getattr(module, name, None)
    if not callable(factory):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        raise Refusal(f"{file} has no function {name}. It defines: {', '.join(own) or 'nothing'}.")
    signature = inspect.signature(factory)
    arguments = {"batch_size": request.batch or 1} if "batch_size" in signature.parameters else {}
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise Refusal(f"{name} is passed only batch_size ({first_line(error)}). Give the rest defaults.") from None
    made = factory(**arguments)
    if isinstance(made, Mapping):
        raise Refusal(f"What {name} returned {WEIGHTS_ONLY}")
    if not isinstance(made, (tuple, list)) or not 2 <= len(made) <= 4:
        raise Refusal(
            f"{name} returned a {type(made).__name__}. It must return (model, inputs), and for training may add a "
            "loss and an optimizer."
        )
    return Live(made[0], made[1], arguments.get("batch_size"), *made[2:])
