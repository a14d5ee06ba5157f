"""Measures one model, layer by layer."""

import re
from pathlib import Path

from layerprof_probe.loading import hub
from layerprof_probe.protocol.messages import Progress
from layerprof_probe.protocol.options import Options
from layerprof_probe.runtimes import specs
from layerprof_probe.runtimes.base import Live

from .._model.errors import InputError
from .._model.recording import Recording
from .runner import Plan, running
from .variant import Variant


def measure(model: str | Live, options: Options, progress: Progress) -> Recording:
    """A MODEL string runs in fresh child processes, and a live model in this one."""
    if isinstance(model, Live) and (options.processes > 1 or options.python or options.timeout):
        raise InputError(
            "processes, python and timeout need a child process, which a live model cannot be sent to. "
            "Return (model, inputs) from a function in a file, and pass 'FILE.py:FUNCTION'."
        )
    with running(progress) as runner:
        return runner.measure([Variant(model, options)], Plan(layers=True, processes=options.processes))[0]


def file_stem(model: str) -> str:
    """A short name for a MODEL that is safe as a file's."""
    words = re.sub(r"^\w{2,}:", "", model).rstrip("/\\")
    last = words.split("/")[1] if model.startswith(hub.PREFIX) and "/" in words else Path(words).name
    suffixes = "|".join(re.escape(Path(f"x{suffix}").suffix) for spec in specs() for suffix in spec.suffixes)
    return re.sub(r"[^\w.-]+", "-", re.sub(rf"(\.py|{suffixes})\b", "", last)).strip("-.")[:80] or "model"
