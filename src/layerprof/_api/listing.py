"""From the paths that the user gave to the files to read: in folders, in archives or on a pipe."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from .._decode import archives
from .._decode.source import Progress, Source
from .._model.errors import InputError, readable
from .._storage import guard, site, tuning

STANDARD_INPUT = Path("-")
#: A CI service puts a job's archive in a ZIP of its own.
MOST_NESTED_ARCHIVES = 2


def opened(path: Path, progress: Progress | None) -> Source:
    """A path that is not a folder."""
    if path.is_file():
        return Source(path, progress)
    if path == STANDARD_INPUT and sys.stdin is not None:
        return archives.piped(Path("standard input"), sys.stdin.buffer)
    if not path.exists():
        raise InputError(f"There is no file or folder {path}. Check the path.")
    try:
        with path.open("rb") as pipe:
            return archives.piped(path, pipe)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path and its permissions.") from None


def in_folder(folder: Path, progress: Progress | None = None) -> dict[str, Source]:
    """By their paths within it. Hidden files are not sources, and nor are those that a tuning made."""
    files = {file.relative_to(folder): file for file in sorted(folder.rglob("*")) if file.is_file()}
    for result in [name for name in files if name.name == tuning.RESULT]:
        for made in tuning.own_files(folder / result.parent):
            files.pop(result.parent / made, None)
    return _sources_among(
        {
            readable(name.as_posix()): Source(file, progress)
            for name, file in files.items()
            if not any(part.startswith(".") for part in name.parts)
        }
    )


def in_archive(source: Source, depth: int = 1) -> dict[str, Source] | None:
    """None if it is no archive of sources. A profile, a model and a spreadsheet are ZIP files too."""
    if not archives.is_archive(source) or guard.written_as(source):
        return None
    from .._formats import unsupported

    if unsupported.is_zipped_document(source):
        return None
    found = _sources_among(archives.members(source))
    if not found:
        raise source.broken("is an archive with no profile, trace or table in it.")
    if len(found) == 1 and depth < MOST_NESTED_ARCHIVES:
        return in_archive(next(iter(found.values())), depth + 1) or found
    return found


def files_on_disk(paths: Sequence[Path]) -> Iterator[Path]:
    """Those that an output must not replace."""
    for path in paths:
        if path.is_dir():
            yield from (source.path for source in in_folder(path).values())
        else:
            yield path


def is_companion(source: Source) -> bool:
    if source.path.suffix == ".lprof":
        return False
    # The readers take a tenth of a second to import, which opening saved profiles should not wait for.
    from .. import _formats

    return _formats.is_companion(source)


def _sources_among(files: dict[str, Source]) -> dict[str, Source]:
    return {name: source for name, source in files.items() if _is_source(source)}


def _is_source(source: Source) -> bool:
    """Sites, reports, exports and a trace's companions are not."""
    if site.is_web_file(source.name):
        return False
    try:
        return guard.written_as(source) is not guard.Output.EXPORT and not is_companion(source)
    except InputError:
        # Reading it gives the reason.
        return True
