"""The probe as the runner sees it: one loaded variant, which takes commands."""

import json
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from layerprof_probe.protocol.commands import Event, Failure, FailureKind, Message
from layerprof_probe.protocol.errors import Refusal, first_line, out_of_memory
from layerprof_probe.protocol.messages import Progress
from layerprof_probe.runtimes.base import Live
from layerprof_probe.worker import Worker

from .._model.errors import InputError, ModelError
from .results import staged
from .variant import Variant

Answer = TypeVar("Answer")


class Probe(ABC):
    def __init__(self, variant: Variant, folder: Path) -> None:
        self.variant, self.folder = variant, folder
        self.request = staged(variant.request(), folder)

    @property
    def can_answer(self) -> bool:
        return True

    @abstractmethod
    def send(self, command: str, *arguments: Any) -> Message:
        """Runs a method of the probe's `Worker`, until that answers or pauses. A failure is raised."""

    @abstractmethod
    def close(self) -> None: ...

    def ask(self, shape: type[Answer], command: str, *arguments: Any) -> Answer:
        return msgspec.convert(self.send(command, *arguments).content, shape)


class LiveProbe(Probe):
    """For a model in this process, which it leaves as it found it."""

    def __init__(self, variant: Variant, folder: Path, progress: Progress) -> None:
        super().__init__(variant, folder)
        assert isinstance(variant.model, Live)
        self._worker = Worker(self.request, variant.model, folder, progress, pause=lambda: None)

    def send(self, command: str, *arguments: Any) -> Message:
        try:
            answer = getattr(self._worker, command)(*arguments)
        except Refusal as error:
            raise InputError(self.variant.labelled(str(error))) from None
        except Exception as error:
            kind = FailureKind.OUT_OF_MEMORY if out_of_memory(error) else FailureKind.RAISED
            failure = Failure(
                kind, f"{type(error).__name__}: {first_line(error)}", memory=self._worker.failure_memory(error)
            )
            raise ModelError(self.variant.labelled(f"The model failed with {failure.reason}."), failure) from error
        return Message(Event.ANSWER, json.loads(json.dumps(answer, default=vars)))

    def close(self) -> None:
        self._worker.close()
