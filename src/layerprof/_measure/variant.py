"""A model, and all that decides how it runs."""

from dataclasses import dataclass, replace
from pathlib import Path

from layerprof_probe.loading import models
from layerprof_probe.protocol.errors import Refusal
from layerprof_probe.protocol.messages import Request
from layerprof_probe.protocol.options import Options
from layerprof_probe.runtimes.base import Live

from .._model.errors import InputError
from .options import request


@dataclass(frozen=True, eq=False)
class Variant:
    #: A MODEL string, which runs in child processes, or a model in this process.
    model: str | Live
    options: Options
    #: What tells it from the others that it is measured with, in progress and in errors.
    label: str = ""
    #: The options that were given for all of them, of which its runtime may ignore those that it lacks.
    optional: tuple[str, ...] = ()
    #: A .npz file of inputs to load it with, in place of its own.
    example: Path | None = None
    #: Where its tokenizer or processor is, if it has none of its own.
    processor: str | None = None
    #: Where its processes run. The options' paths must then be absolute.
    working_folder: Path | None = None
    #: The changes that its runtime makes to it once it is loaded, by name.
    transforms: tuple[str, ...] = ()

    @property
    def is_live(self) -> bool:
        return isinstance(self.model, Live)

    @property
    def title(self) -> str:
        if isinstance(self.model, str):
            return self.model
        return getattr(self.model.model, "__name__", type(self.model.model).__name__)

    def request(self) -> Request:
        options = replace(self.options, input=(), example=None) if self.example else self.options
        own = request(options, self.model if isinstance(self.model, str) else "")
        shared = str(self.example) if self.example else None
        return replace(
            own, shared=shared, optional=list(self.optional), processor=self.processor, transforms=list(self.transforms)
        )

    def check(self) -> None:
        """Refuses what is known to be bad usage without loading the model."""
        if self.is_live:
            return
        try:
            models.check_without_loading(self.request())
        except Refusal as error:
            raise InputError(self.labelled(str(error))) from None

    def labelled(self, text: str) -> str:
        return f"{self.label}: {text}" if self.label else text
