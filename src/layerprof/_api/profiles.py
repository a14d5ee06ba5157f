"""Making, opening and saving profiles."""

import inspect
import os
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from layerprof_probe.loading.models import runtime_of_live
from layerprof_probe.protocol.options import DECLARED
from layerprof_probe.runtimes.base import Live

from .._analysis.tables import catalogue
from .._analysis.text import headline
from .._analysis.text.notes import profile_left_out
from .._analysis.text.warnings import notes
from .._model.dtypes import canonical
from .._model.errors import InputError
from .._model.recording import Recording
from .._render.cells import printable
from .._storage import lprof
from . import sources

StrPath = str | os.PathLike[str]


class Profile:
    """Everything measured for one model, runtime, device, machine and input size. Get one from `profile` or `load`."""

    def __init__(self, opened: sources.Sources) -> None:
        self._opened = opened

    @property
    def _recording(self) -> Recording:
        return self._opened.single

    def table(self, name: str = "layers") -> pl.DataFrame:
        """One of the tables that `layerprof show --table` prints."""
        table = self._opened.table(name)
        for reason in self._opened.left_out.values():
            warnings.warn(profile_left_out(reason).text, stacklevel=2)
        return table.frame

    def activity(self, name: str) -> "Profile":
        """The profile of a script's validation, rollouts or sampling, by any part of its name in the loop table."""
        return Profile(self._opened.activity(name))

    @property
    def warnings(self) -> list[str]:
        """What was lost or repaired, and reasons to doubt the figures. In a collection, each names its source."""
        if not self._opened.is_collection:
            return _warnings_of(self._recording)
        found = list(self._opened.failures.values())
        for source, recording in self._opened.recordings.items():
            try:
                catalogue.check_measured(recording)
                found += [f"{source}: {text}" for text in _warnings_of(recording)]
            except InputError as error:
                found.append(f"{source}: {error}")
        return found

    def save(self, path: StrPath) -> None:
        """Write a .lprof file. It replaces only an earlier profile, and only once it is complete."""
        # A profile that was read from one file loses nothing by being saved to it again.
        read = self._opened.files if len(self._opened.files) > 1 else []
        lprof.save(self._recording, Path(path), read)

    def report(self, path: StrPath) -> None:
        """Write the web report: one offline file if the path ends in .html, else a site in that folder."""
        from .reports import write_report

        write_report(self._opened, Path(path))

    def __repr__(self) -> str:
        if self._opened.is_collection:
            return f"<layerprof.Profile: a collection of {len(self._opened.recordings)} from {self._opened.title!r}>"
        manifest = self._recording.manifest
        lines = [f"{each.label:<13} {each.text}" for each in headline.figures(self._recording)]
        return "\n".join(
            [f"<layerprof.Profile of {manifest.model!r}: {printable(headline.setting(self._recording))}>", *lines]
        )

    def _repr_html_(self) -> str | None:
        """In a notebook, the whole report in a frame of its own."""
        from .._render.web import document, report

        return None if self._opened.is_collection else document.framed(report.of_profile(self._recording))


def _warnings_of(recording: Recording) -> list[str]:
    return [note.text for note in notes(recording) if note.warning]


def with_options(signature: inspect.Signature) -> inspect.Signature:
    """With each option in place of `**options`, for `help` and for completion in a notebook."""
    own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
    options = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=declared.default)
        for name, declared in DECLARED.items()
    ]
    return signature.replace(parameters=own + options)


def profile(
    model: Any, inputs: Any = None, *, loss: Callable[[Any], Any] | None = None, optimizer: Any = None, **options: Any
) -> Profile:
    """Measure a model. The keywords are the options of `layerprof run`.

    A live model runs in this process on `inputs` (a tensor, a tuple or a dict), and is left as it was found.
    A MODEL string runs in a child process, on arrays or on inputs as for --input. In training, `loss` takes the
    model's output and returns a scalar. A function is a live model too if a runtime compiles functions, and `inputs`
    holds that runtime's arrays. Any other callable is called again and again on `inputs`, and the models that it runs
    are found as `record` finds them.
    """
    from .._measure import run
    from .._measure.options import checked
    from .._measure.scratch import scratch_folder

    settings = {name: as_setting(name, value) for name, value in options.items() if value is not None}
    if (loss or optimizer) and settings.get("mode") != "train":
        raise InputError('A loss and an optimizer are for training. Pass mode="train", or leave them out.')
    if callable(model) and not runtime_of_live(Live(model, inputs)):
        from .._measure.script.in_process import measure_function

        return Profile(sources.Sources.of(measure_function(model, inputs, checked(settings))))
    if not isinstance(model, str | os.PathLike):
        live = Live(model, inputs, loss=loss, optimizer=optimizer)
        return Profile(sources.Sources.of(run.measure(live, checked(settings), silent)))
    if loss or optimizer:
        raise InputError("A MODEL string runs in another process, so its factory must return the loss and optimizer.")
    with scratch_folder() as folder:
        settings["input"] = [*settings.get("input", ()), *as_files(inputs, folder)]
        return Profile(sources.Sources.of(run.measure(os.fspath(model), checked(settings), silent)))


profile.__signature__ = with_options(inspect.signature(profile))  # type: ignore[attr-defined]


def load(
    source: StrPath, *, gpu: str | None = None, peak_tflops: float | None = None, peak_gbps: float | None = None
) -> Profile:
    """Open a saved profile, any trace or table that layerprof reads, or a folder of them.

    The keywords set the roofline's peaks, by a GPU's name or as figures.
    """
    return Profile(sources.open_sources([Path(source)]).with_peaks(gpu, peak_tflops, peak_gbps))


def as_files(inputs: Any, folder: Path) -> list[str]:
    """Arrays as --input options, since they must reach another process."""
    if not isinstance(inputs, Mapping):
        listed = () if inputs is None else inputs if isinstance(inputs, tuple | list) else (inputs,)
        if len(listed) > 1:
            raise InputError("Several inputs to a MODEL string need their names. Give them as a dict.")
        inputs = {"": listed[0]} if listed else {}
    options = []
    for number, (name, array) in enumerate(inputs.items()):
        np.save(folder / f"{number}.npy", np.asarray(array), allow_pickle=False)
        options.append(f"{name}={folder / f'{number}.npy'}")
    return options


def as_setting(name: str, value: Any, function: str = "profile") -> Any:
    """A keyword's value as the command line would give it."""
    if name not in DECLARED:
        raise TypeError(f"{function}() got an unexpected keyword argument {name!r}")
    if name == "arg" and isinstance(value, Mapping):
        return [f"{key}={each!r}" if isinstance(each, str) else f"{key}={each}" for key, each in value.items()]
    if isinstance(value, Mapping):
        return [f"{key}={each}" for key, each in value.items()]
    if DECLARED[name].default == ():
        return [value] if isinstance(value, str) else list(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    # A framework's own object for a device or an element type.
    if name == "device":
        return str(value)
    if DECLARED[name].choices and not isinstance(value, str):
        return canonical(str(value)) or str(value)
    return value


def silent(stage: str, done: int, total: int) -> None:
    pass
