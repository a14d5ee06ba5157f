"""A tuning's folder, which may also hold the user's files. Its tune.json lists those that are the tuning's."""

import hashlib
import os
import shutil
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec

from layerprof_probe.protocol.transforms import MODEL_STEM

from .._analysis.tuning.result import Tuning
from .._decode.source import Source
from .._model.errors import InputError
from . import guard
from .atomic import replacing_own

RESULT, RECIPE, PAGE = "tune.json", "recipe.py", "tune.html"


def load(source: Source) -> Tuning:
    try:
        return msgspec.json.decode(source.text(), type=Tuning)
    except msgspec.DecodeError as error:
        raise source.broken(f"is a damaged tuning ({error}). Run layerprof tune again.") from None


def own_files(folder: Path) -> dict[str, str]:
    """The digests of those that a tuning wrote there, by name. No name can lead out of the folder."""
    with suppress(InputError, OSError):
        files = load(Source(folder / RESULT)).files
        return {name: digest for name, digest in files.items() if Path(name).name == name}
    return {}


def check(folder: Path, read: Collection[Path], names: Iterable[str] = ()) -> None:
    """Refuses a folder in which a file that is not the tuning's would be replaced. Ask before the tuning too."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder with -o.")
    guard.check(folder / RESULT, guard.Output.TUNING, read)
    guard.check(folder / PAGE, guard.Output.PAGE, read)
    own = own_files(folder)
    for name in {RECIPE, *own, *names, *(file.name for file in folder.glob(f"{MODEL_STEM}.*"))}:
        path = folder / name
        if not os.path.lexists(path):
            continue
        if any(each.exists() and path.exists() and path.samefile(each) for each in read):
            raise InputError(
                f"Cannot write in {folder}: it would replace {path}, which is being read. Name another with -o."
            )
        if own.get(name) != _digest(path):
            what = "has been changed since layerprof wrote it" if name in own else "layerprof did not write"
            raise InputError(f"Cannot write in {folder}: it would replace {path}, which {what}. Name another with -o.")


def save(folder: Path, tuning: Tuning, page: str, files: Mapping[str, Path], read: Collection[Path]) -> None:
    """All are written before any takes its place. An earlier tuning's other files are then removed."""
    check(folder, read, files)
    earlier = own_files(folder)
    recipe = tuning.recipe.encode(errors="backslashreplace")
    tuning.files = {name: _digest(file) for name, file in files.items()}
    with ExitStack() as stack:
        if recipe:
            tuning.files[RECIPE] = hashlib.sha256(recipe).hexdigest()
            stack.enter_context(replacing_own(folder / RECIPE)).write(recipe)
        stack.enter_context(replacing_own(folder / RESULT)).write(msgspec.json.encode(tuning))
        stack.enter_context(replacing_own(folder / PAGE)).write(page.encode(errors="replace"))
        for name, file in files.items():
            with file.open("rb") as opened:
                shutil.copyfileobj(opened, stack.enter_context(replacing_own(folder / name)))
    for name in earlier.keys() - tuning.files.keys():
        (folder / name).unlink(missing_ok=True)


def _digest(file: Path) -> str:
    if not file.is_file():
        return ""
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
