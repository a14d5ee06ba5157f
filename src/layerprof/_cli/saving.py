"""Where a new measurement is saved."""

import itertools
from pathlib import Path
from typing import TYPE_CHECKING

from .._model.errors import InputError

if TYPE_CHECKING:
    from .._model.recording import Recording


def check(output: Path | None, model: str, with_report: bool) -> None:
    """Fail now, and not after a long measurement."""
    from .._storage import guard

    path = output or unused_name(model)
    if path.suffix.lower() in guard.Output.PAGE.suffixes:
        raise InputError(f"-o names the profile, and the report goes beside it. Use -o {path.with_suffix('.lprof')}.")
    guard.check(path, guard.Output.PROFILE)
    if with_report:
        guard.check(path.with_suffix(".html"), guard.Output.PAGE)


def unused_name(model: str, folder: Path = Path()) -> Path:
    from .._measure.run import file_stem

    stem = file_stem(model)
    names = (stem if number == 1 else f"{stem}-{number}" for number in itertools.count(1))
    unused = (name for name in names if not any((folder / (name + end)).exists() for end in (".lprof", ".html")))
    return folder / f"{next(unused)}.lprof"


def announce(recording: "Recording", path: Path, with_report: bool) -> None:
    from . import output

    if not with_report:
        output.remark(f"Saved {path}.")
        return
    from .._api.reports import write_report
    from .._api.sources import Sources

    output.remark(f"Saved {path}, and its report {write_report(Sources.of(recording), path.with_suffix('.html'))}.")
