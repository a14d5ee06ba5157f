"""Opens a SOURCE: a profile, a trace, a table, or a folder of them."""

from pathlib import Path

from .._model.errors import InputError
from .._model.recording import Recording
from .._readers import formats
from .._readers.source import Progress, Source
from .._storage import lprof


def read_file(path: Path, progress: Progress | None = None) -> Recording:
    if not path.exists():
        raise InputError(f"There is no file or folder {path}. Check the path.")
    return lprof.load(path) if lprof.is_lprof(path) else formats.read(Source(path, progress))
