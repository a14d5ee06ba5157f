"""Writes a file whole or not at all."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from .._model.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the path's place only once it is complete and on disk."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    # Hidden, so that one left by a kill is not taken for a profile in its folder.
    temporary = path.parent / f".layerprof-{secrets.token_hex(6)}.partial"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise _cannot_write(path, error.strerror or str(error)) from None
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="replace"))


def check_writable(path: Path) -> None:
    """Fail now, and not after a long measurement."""
    folder = next(each for each in path.absolute().parents if each.exists())
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise _cannot_write(path, f"{folder} is not a folder that can be written to")


def check_not_source(path: Path, sources: Iterable[Path]) -> None:
    if path.exists() and any(source.exists() and path.samefile(source) for source in sources):
        raise InputError(f"Writing {path} would replace a file that is being read. Choose another name with -o.")


def _cannot_write(path: Path, why: str) -> InputError:
    return InputError(f"Cannot write {path}: {why}. Any earlier file is unchanged. Free some space or write elsewhere.")
