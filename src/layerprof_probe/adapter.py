"""What a runtime must supply to be measured."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any

from .request import Request

Step = Callable[[], object]


class Elapsed(int):
    """Nanoseconds. A step that ran in another process, and was timed there, returns this."""


class Adapter(ABC):
    """Records one runtime. The loop decides when each pass runs, and times its steps."""

    #: Passes that take turns, one step each per round.
    repeated: tuple[str, ...] = ("latency", "layers")
    #: Passes whose result is the same in every step, run once at the end.
    single: tuple[str, ...] = ()

    def __init__(self, request: Request, folder: Path, cleanup: ExitStack) -> None:
        self.request = request
        self.folder = folder
        #: Unwound when the measurement ends, however it ends: whatever is changed is put back through it.
        self.cleanup = cleanup
        #: Choices made for the user, in plain words.
        self.notes: list[str] = []

    @abstractmethod
    def instrument(self, name: str) -> AbstractContextManager[Step]:
        """Switch on what the named pass needs, and give the function that runs one step."""

    def step_facts(self) -> dict[str, int]:
        """What the latest step measured about itself."""
        return {}

    @abstractmethod
    def finish(self) -> dict[str, Any]:
        """Facts about the run and the recordings that are not in files, as JSON values."""
