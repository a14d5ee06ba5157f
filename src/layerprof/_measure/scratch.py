"""The temporary folder of a measurement."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .._model.errors import InputError, ModelError

#: A folder that cannot take this much more is full.
_TRIAL_BYTES = 2**20
#: A writer that fails may remove its file, and so leave room. Below this, the lack of it is still the likely cause.
_LITTLE_ROOM_BYTES = 256 * 2**20
_NO_ROOM = re.compile(r"No space left on device|[Qq]uota exceeded|File too large|not enough space")


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with temporary_folder() as folder, room_checked(folder):
        yield folder


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Removed at the end, however that comes. Errors pass through unchanged, as the user's own must."""
    try:
        made = tempfile.TemporaryDirectory(prefix="layerprof-", ignore_cleanup_errors=True)
    except OSError as error:
        raise InputError(f"Cannot make a temporary folder: {error}. Set TMPDIR to a folder with room.") from None
    with made as name:
        yield Path(name)


@contextmanager
def room_checked(folder: Path) -> Iterator[None]:
    """Frameworks write their traces with no check, so a full folder shows only later, as any error or as none."""
    try:
        yield
    except Exception as error:
        if not _takes_more(folder) or (_may_be_for_room(error) and shutil.disk_usage(folder).free < _LITTLE_ROOM_BYTES):
            raise _full(folder) from None
        raise


def check_not_full(folder: Path) -> None:
    """Before its traces are read, since they may be cut short."""
    if not _takes_more(folder):
        raise _full(folder)


def _may_be_for_room(error: Exception) -> bool:
    return not isinstance(error, InputError | ModelError) or _NO_ROOM.search(str(error)) is not None


def _takes_more(folder: Path) -> bool:
    """Only writing tells, since a quota does not show in the free space."""
    try:
        with tempfile.TemporaryFile(dir=folder) as trial:
            trial.write(bytes(_TRIAL_BYTES))
    except OSError as error:
        return _NO_ROOM.search(str(error)) is None
    return True


def _full(folder: Path) -> InputError:
    return InputError(
        f"The temporary folder {folder.parent} ran out of space. Free some, or set TMPDIR to a folder with more."
    )
