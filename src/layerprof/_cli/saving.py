"""Where a new measurement is saved."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from .._model.errors import InputError

if TYPE_CHECKING:
    from .._model.recording import Recording


def check(output: Path | None, model: str, read: Sequence[Path] = ()) -> None:
    """Fail now, and not after a long measurement. Neither the profile nor its report may replace a file in `read`."""
    from .._storage import atomic

    if output and output.suffix.lower() == ".html":
        raise InputError(f"-o names the profile, and the report goes beside it. Use -o {output.with_suffix('.lprof')}.")
    if output:
        atomic.check_not_source(output, [Path(model), *read])
        atomic.check_not_source(output.parent / f"{output.stem}.html", read)
    atomic.check_writable(output or unused_name(model))


def unused_name(model: str, folder: Path = Path()) -> Path:
    from .._capture.run import file_stem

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
