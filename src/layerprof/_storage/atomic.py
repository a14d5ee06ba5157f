"""Writes a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from .._model.errors import InputError
from . import guard


@contextmanager
def replacing(path: Path, kind: guard.Output, read: Collection[Path] = ()) -> Iterator[BinaryIO]:
    """A file that takes the path's place only if the guard allows it, and only once it is complete and on disk."""
    guard.check(path, kind, read)
    with replacing_own(path) as file:
        yield file


@contextmanager
def replacing_own(path: Path) -> Iterator[BinaryIO]:
    """For a path that is known to be free, or to hold a file that layerprof wrote."""
    # Hidden, so that one left by a kill is not taken for a profile in its folder.
    temporary = path.parent / f".layerprof-{secrets.token_hex(6)}.partial"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("xb") as file:
            if path.is_file():
                shutil.copymode(path, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Any earlier file is unchanged. Free some space or write "
            "elsewhere."
        ) from None
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_page(path: Path, html: str, read: Collection[Path] = ()) -> None:
    with replacing(path, guard.Output.PAGE, read) as file:
        file.write(html.encode(errors="replace"))
