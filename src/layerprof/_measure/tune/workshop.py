"""Builds the files of ideas, each from the one before it, and makes variants of them."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from layerprof_probe.protocol.options import Options
from layerprof_probe.protocol.transforms import MODEL_STEM, Call, Origin, Transform

from ..._model.ideas import Idea, Subject
from ..runner import Example, Runner
from ..variant import Variant

#: The files that are kept for use again. Each may be as large as the model.
MOST_KEPT = 10
#: The options that hold for a model in any runtime.
_SHARED_OPTIONS = ("threads", "batch", "seed", "runs", "warmup", "python", "timeout")


@dataclass(frozen=True)
class Built:
    file: Path
    call: Call

    @property
    def files(self) -> list[Path]:
        """With those that hold its weights."""
        return sorted(self.file.parent.iterdir())


class Workshop:
    def __init__(
        self,
        runner: Runner,
        original: Variant,
        subject: Subject,
        origin: Origin,
        calibration: Sequence[Example],
        extremes: Sequence[Example],
    ) -> None:
        self._runner, self._original, self._subject, self._origin = runner, original, subject, origin
        self._calibration, self._extremes = calibration, extremes
        self._builder = Variant("", Options(**self._shared_options()))
        runner.processes.kept.add(self._builder)
        #: By their Transforms, the one that was used last at the end.
        self._built: dict[str, Built] = {}
        self._data_folders: dict[str, Path] = {}

    def variant(self, idea: Idea) -> Variant:
        original = self._original
        if not idea.builds:
            options = replace(original.options, **idea.options)
            return replace(original, options=options, label=idea.title, transforms=idea.on_load)
        file, example = str(self.built(idea.builds).file), original.example or self._extremes[0].file
        return Variant(file, self.options(idea), idea.title, example=example)

    def options(self, idea: Idea) -> Options:
        if idea.runtime == self._subject.manifest.runtime:
            return replace(self._original.options, **idea.options)
        device = (
            self._subject.options.device or self._subject.manifest.device
            if self._subject.manifest.runs_on_device
            else None
        )
        return Options(**{**self._shared_options(), "runtime": idea.runtime, "device": device, **idea.options})

    def built(self, builds: Sequence[Transform]) -> Built:
        key = _key(builds)
        if len(builds) > 1:
            self.built(builds[:-1])
        self._built[key] = self._built.pop(key) if key in self._built else self._build(builds)
        while len(self._built) > MOST_KEPT:
            shutil.rmtree(self._built.pop(next(iter(self._built))).file.parent)
        return self._built[key]

    def calls(self, idea: Idea) -> list[Call]:
        return [self.built(idea.builds[:count]).call for count in range(1, len(idea.builds) + 1)]

    def _build(self, builds: Sequence[Transform]) -> Built:
        *earlier, transform = builds
        source = str(self.built(earlier).file) if earlier else self._origin.file
        if _key(earlier) not in self._data_folders:
            self._data_folders[_key(earlier)] = self._runner.new_folder()
        target = self._runner.new_folder() / f"{MODEL_STEM}{transform.suffix}"
        examples = [str(each.file) for each in (self._calibration if source else self._extremes)]
        arguments = asdict(transform), source, str(target), str(self._data_folders[_key(earlier)]), examples
        if source:
            return Built(target, self._runner.ask_unloaded(self._builder, Call, "build", *arguments))
        return Built(target, self._runner.ask(self._original, Call, "build", *arguments))

    def _shared_options(self) -> dict[str, Any]:
        return {name: getattr(self._original.options, name) for name in _SHARED_OPTIONS}


def _key(builds: Sequence[Transform]) -> str:
    return json.dumps([asdict(each) for each in builds])
