"""From a TOML plan, or from options in the same shape, to the grid of cells. A mistake is found before any runs."""

import itertools
import os
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from layerprof_probe.loading.models import check_without_loading, local_path
from layerprof_probe.protocol.errors import Refusal
from layerprof_probe.protocol.options import DECLARED

from ..._decode.source import Source
from ..._model.errors import InputError, unknown
from ..options import TYPES, checked, parse_input, request
from .cells import Job

#: Each of these may be a list, and the grid has every combination.
AXES = [name for name, declared in DECLARED.items() if declared.is_axis]
KEYS: dict[str, Any] = {
    **TYPES,
    **{name: TYPES[name] | list[TYPES[name]] for name in AXES},  # type: ignore[valid-type]
    "input": str | list[str],
    "shapes": list[str | list[str]],
}
PATH_KEYS = ("input", "shapes", "weights", "example", "python")
MOST_CELLS = 100_000


def read_plan(path: Path, overrides: Mapping[str, Any]) -> list[Job]:
    """Paths in a plan are relative to its own folder. Options on the command line replace its top-level keys."""
    source = Source(path)
    try:
        plan = tomllib.loads(source.text())
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise source.broken(f"is not valid TOML: {error}.") from None
    try:
        return expand(plan, overrides, path.parent)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def from_working_folder(overrides: Mapping[str, Any], folder: Path) -> tuple[dict[str, Any], list[str]]:
    """The command line's options, with their paths as a plan in `folder` would give them. Also, notes for the user."""
    notes = []

    def moved(option: str, text: str) -> str:
        name, equals, path = text.partition("=")
        if option not in ("input", "shapes") or not equals or _exists(Path(text)):
            name, equals, path = "", "", text
        if Path(path).is_absolute():
            return text
        # A folder that shares its name with a word of an example, or with a shape, is not what was meant.
        if _exists(Path(path)) and (option == "python" or Path(path).is_file()):
            # An environment's python is a link, which must not be followed.
            return name + equals + os.path.relpath(Path(path).parent.resolve() / Path(path).name, folder.resolve())
        if _exists(folder / path) and not _exists(Path(path)):
            notes.append(f"{path} is not in the working folder, so {folder / path}, beside the plan, is used.")
        return text

    changed = {
        option: moved(option, value) if isinstance(value, str) else [moved(option, text) for text in value]
        for option, value in overrides.items()
        if option in PATH_KEYS
    }
    return dict(overrides) | changed, notes


def _exists(path: Path) -> bool:
    """An example's sentence can be too long for a path, which Path.exists takes for an error."""
    return os.path.exists(path)  # noqa: PTH110


def expand(plan: Mapping[str, Any], overrides: Mapping[str, Any], folder: Path | None = None) -> list[Job]:
    """`folder` is the plan's own, where there is a file."""
    shared = _typed({key: value for key, value in plan.items() if key != "models"}, "", ["models"]) | dict(overrides)
    models = plan.get("models")
    if not isinstance(models, list) or not models:
        raise InputError('The key models must list some: models = ["demo"], or a [[models]] table for each.')
    jobs: list[Job] = []
    for number, entry in enumerate(models):
        where, own = f"models[{number}]", {"model": entry} if isinstance(entry, str) else entry
        settings = (
            _typed({key: value for key, value in own.items() if key != "model"}, f"{where}.", ["model"])
            if isinstance(own, dict)
            else {}
        )
        if not isinstance(own, dict) or not isinstance(own.get("model"), str):
            raise InputError(f'{where} has no key model. Add one, such as model = "demo".')
        try:
            jobs += itertools.islice(_grid(own["model"], shared | settings, folder or Path()), MOST_CELLS + 1)
        except (InputError, Refusal, OSError) as error:
            label = f"{where} ({own['model']})" if folder else own["model"]
            raise InputError(f"{label}: {error}") from None
        if len(jobs) > MOST_CELLS:
            raise InputError(f"The grid has over {MOST_CELLS:,} cells, which is the limit. Split the sweep.")
    return list({job.file: job for job in jobs}.values())


def _typed(table: Mapping[str, Any], where: str, others: list[str]) -> dict[str, Any]:
    typed = {}
    for written, value in table.items():
        key = written.lower().replace("-", "_")
        if key not in KEYS:
            error = unknown("key", written, [*others, *KEYS])
            raise InputError(str(error).replace(written, where + written, 1))
        try:
            typed[key] = msgspec.convert(value, KEYS[key])
        except msgspec.ValidationError as error:
            raise InputError(f"The key {where}{written} cannot be {value!r}: {error}.") from None
        if value == []:
            raise InputError(f"The key {where}{written} is an empty list. Give it a value, or leave it out.")
    return typed


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _grid(model: str, settings: dict[str, Any], folder: Path) -> Iterator[Job]:
    """Batch size varies fastest, smallest first, so that running out of memory can skip the rest of a series."""
    path = local_path(model)
    if path is not None and not (folder / path).exists():
        raise InputError(f"There is no file or folder {folder / path}. Check the path.")
    fixed = {key: value for key, value in settings.items() if key not in (*AXES, "input", "shapes")}
    if "python" in fixed and (folder / fixed["python"]).exists():
        fixed["python"] = str((folder / fixed["python"]).absolute())
    axes = {key: _listed(settings[key]) for key in AXES if key in settings and key != "batch"}
    for shapes, *values in itertools.product(settings.get("shapes", [[]]), *axes.values()):
        inputs = [*_listed(settings.get("input", [])), *_listed(shapes)]
        for text in inputs:
            parse_input(text, folder)
        chosen = fixed | dict(zip(axes, values, strict=True))
        check_without_loading(request(checked(chosen), str(folder / model) if path else model, folder))
        for batch in sorted(_listed(settings.get("batch", [None]))):
            yield Job(model, checked(chosen | {"input": inputs, "batch": batch}), folder)
