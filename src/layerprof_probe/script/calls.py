"""What a runtime tells the observer about the user's code."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from enum import IntEnum
from types import CodeType, FrameType

from ..loading.frames import is_ours
from ..protocol.messages import Facts, Usage
from ..runtimes.base import Context, Recorder

#: Each function on a stack with the line that it has reached, innermost first.
Site = tuple[tuple[CodeType, int], ...]


def site_of(frame: FrameType | None) -> Site:
    """Without our own frames, which differ from pass to pass."""
    found = []
    while frame is not None:
        if not is_ours(frame.f_code):
            found.append((frame.f_code, frame.f_lineno))
        frame = frame.f_back
    return tuple(found)


class Priority(IntEnum):
    """How surely a signal ends a step of the user's main loop."""

    #: A module with no weights, or a token within a generation.
    WEAK = 1
    MODEL = 2
    OPTIMIZER = 3
    #: The user's own `step()`.
    MARK = 4


@dataclass(frozen=True)
class Signal:
    """Something that may happen once in each step of a loop."""

    #: The same each time that it happens.
    key: Hashable
    priority: Priority
    #: As in "from one ... to the next".
    title: str
    #: Whether it ends a call in a server's worker thread, which is a step by itself.
    is_request: bool = False

    def as_request(self) -> Signal:
        """Each model has its own steps, since nothing tells which calls belong to one request."""
        return Signal(("request", self.title), Priority.MODEL, self.title, is_request=True)


class ModelGroup(ABC):
    """The models that one recorder can watch."""

    runtime: str
    #: What the script calls its model, where the layers' names will not say.
    name: str | None = None
    #: False where the thread that calls a model only waits for the runtime's own threads.
    works_in_caller = True

    @abstractmethod
    def recorder(self, context: Context) -> Recorder: ...

    @abstractmethod
    def facts(self) -> Facts: ...

    def finish_queued_work(self) -> None:  # noqa: B027
        """Waits for all that any thread has launched."""

    def usage(self, loader_key: Hashable) -> Usage | None:
        """As one loop sees it, whose longest waits were for that loader."""
        return None


@dataclass(frozen=True)
class Call:
    """The user's code hands over to a runtime: for a model, a backward pass or an optimizer."""

    models: ModelGroup
    phase: str = "forward"
    #: What its end says about the loop.
    signal: Signal | None = None
    site: Site = ()
    #: Those of its inputs.
    shapes: tuple[tuple[int, ...], ...] = ()
    #: Whether nothing can be learned from it, as in validation.
    is_evaluation: bool = False
    #: Whether it is a whole step in one call, with its backward pass.
    has_gradients: bool = False
    #: In the notation of --input.
    describe_inputs: Callable[[], list[str]] = list
    #: Whether it keeps what a backward pass would need.
    builds_graph: bool = False

    @property
    def is_training(self) -> bool:
        return self.phase in ("backward", "optimizer") or self.has_gradients

    def as_training_step(self) -> Call:
        assert self.signal
        signal = replace(self.signal, priority=Priority.OPTIMIZER)
        return replace(self, signal=signal, is_evaluation=False, has_gradients=True)
