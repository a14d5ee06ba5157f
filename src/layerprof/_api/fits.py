"""Finding what fits in memory."""

import inspect
import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from layerprof_probe.protocol.memory import Sizes
from layerprof_probe.protocol.messages import Progress
from layerprof_probe.runtimes import specs
from layerprof_probe.runtimes.base import Live

from .._analysis import fit as fitting
from .._measure.options import checked
from .._measure.runner import running
from .._measure.scratch import scratch_folder
from .._measure.variant import Variant
from .._model.errors import InputError, unknown
from .diffs import as_model
from .profiles import as_files, as_setting, silent, with_options
from .sources import is_source

AXES = ("batch", "sequence-length")


def fit(
    model: Any,
    inputs: Any = None,
    *,
    memory: str | int,
    by: str = "batch",
    loss: Callable[[Any], Any] | None = None,
    optimizer: Any = None,
    **options: Any,
) -> pl.DataFrame:
    """Predict a model's peak memory at larger sizes, without running them: the rows that `layerprof fit` prints.

    `memory` is a size such as "24GiB", or a number of bytes. The other arguments are as for `profile`. If nothing fits,
    or nothing can be predicted, that is raised as a warning.
    """
    settings = {name: as_setting(name, value, "fit") for name, value in options.items() if value is not None}
    given = as_model(model, inputs)
    with scratch_folder() as folder:
        if isinstance(given, Live):
            given = replace(given, loss=loss, optimizer=optimizer)
        elif inputs is not None:
            settings["input"] = [*settings.get("input", ()), *as_files(inputs, folder)]
        found = fitted(given, settings, memory, by.replace("_", "-"), silent)
    if not found.plain or not found.largest(found.plain):
        warnings.warn(fitting.sentence(found), stacklevel=2)
    return fitting.table(found).frame


fit.__signature__ = with_options(inspect.signature(fit))  # type: ignore[attr-defined]


def fitted(
    model: str | Live, settings: Mapping[str, Any], memory: str | int, by: str, progress: Progress
) -> fitting.Fit:
    if by not in AXES:
        raise unknown("axis", by, AXES)
    if isinstance(model, str) and is_source(Path(model)):
        raise InputError(f"{model} is a profile or a trace, and fit runs a model. Give the model itself.")
    memory_bytes, variant = _size_in_bytes(memory), Variant(model, checked(settings))
    variant.check()
    with running(progress) as runner:
        runner.report("Measuring small sizes", 0, 0)
        sizes = runner.ask(variant, Sizes | None, "sizes", by != "batch")  # type: ignore[arg-type]
    if sizes is None:
        able = " and ".join(spec.title for spec in specs() if spec.inspector)
        raise InputError(
            f"fit can follow only the allocations of {able} models. Use layerprof sweep --batch for this one."
        )
    if sizes.weight_bytes > memory_bytes:
        raise InputError(fitting.sentence(fitting.of_sizes(sizes, False, memory_bytes)))
    return fitting.of_sizes(sizes, by != "batch", memory_bytes)


def _size_in_bytes(given: str | int) -> int:
    """GB is read as GiB, as a device's makers mean it."""
    found = re.fullmatch(r"(?i)\s*(\d+(?:\.\d*)?|\.\d+)\s*(?:([KMGT])i?)?B?\s*", str(given))
    if not found or not float(found[1]) or (isinstance(given, str) and not found[2] and float(found[1]) < 2**16):
        raise InputError(f"--memory {given} is not a size with its unit, such as 24GiB or 512MiB.")
    return round(float(found[1]) * 1024 ** (" KMGT".index((found[2] or " ").upper())))
