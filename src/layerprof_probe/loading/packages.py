"""Importing what a model needs."""

from __future__ import annotations

import importlib
import sys
from typing import Any

from ..protocol.errors import Refusal
from ..runtimes import specs


def install_commands() -> dict[str, str]:
    shared = {"numpy": "pip install numpy", "PIL": "pip install pillow"}
    return shared | {each.name: each.install for spec in specs() for each in spec.packages}


def require(package: str) -> Any:
    """Import a framework, or refuse with the command that installs it."""
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        raise Refusal(
            f"This model needs {package}, which {sys.executable} does not have. Install it with: "
            f"{install_commands()[package]}; or name an environment that has it with --python."
        ) from None
