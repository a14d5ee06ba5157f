"""Keeps what a tuning has learnt until it is complete, so that a second run of one that was stopped goes on."""

import inspect
from contextlib import suppress
from pathlib import Path

import msgspec

from layerprof_probe.loading import models
from layerprof_probe.protocol.commands import Dependencies, Environment

from ..._analysis.text import tuning_notes as says
from ..._model.version import __version__
from .. import keys
from ..metric import Metric
from ..store import Store
from ..variant import Variant
from .examples import Sizes
from .search import Learnt


class Notebook:
    def __init__(self, key: str | None, sizes: Sizes) -> None:
        self._store, self._key = Store(), key
        self.learnt = Learnt(sizes)
        with suppress(msgspec.DecodeError):
            self.learnt = msgspec.json.decode((self._key and self._store.read(self._key)) or b"", type=Learnt)
        tried = sum(trial.speedup is not None for trial in self.learnt.trials.values()) - 1
        self.notes = [says.tuning_resumed(tried)] if tried > 0 else []

    def save(self) -> None:
        if self._key:
            self._store.write(self._key, msgspec.json.encode(self.learnt))

    def close(self) -> None:
        if any(trial.reason and trial.reason.is_a(says.time_ran_out) for trial in self.learnt.trials.values()):
            self.save()
        elif self._key:
            self._store.remove(self._key)


def key_of(
    original: Variant, environment: Environment, used: Dependencies, metric: Metric | None, *more: object
) -> str | None:
    """None where a change to the model or to the metric could go unseen."""
    metric_file = inspect.getfile(metric) if inspect.isfunction(metric) else ""
    if not isinstance(original.model, str) or (metric and not Path(metric_file).is_file()):
        return None
    local = models.local_path(original.model)
    homes = [Path.cwd(), *([local.absolute().parent] if local else [])]
    return "tuning-" + keys.digest(
        __version__,
        original.model,
        original.options.settings(),
        [getattr(metric, "__qualname__", ""), keys.content_digest(Path(metric_file))],
        keys.conditions(environment, used, homes),
        environment.packages,
        keys.content_digest(local) if local else "",
        *more,
    )
