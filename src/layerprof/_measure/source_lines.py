"""Shortens the locations in a new recording, and keeps the line of code at each, with its strings masked."""

import functools
import linecache
import os
import re
import tokenize
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import polars as pl

from .._model.errors import readable
from .._model.recording import Recording

#: The columns that hold a location, by their table.
_COLUMNS = {"layers": ["location"], "ranges": ["location", "hottest_line"], "loop": ["location"]}
_IN_LIBRARY = re.compile(r".*[/\\](?:(?:site|dist)-packages|[Ll]ib[/\\]python3[.\d]*t?)[/\\](.*)")
#: A file that is further than this above the script goes by its name alone, which tells nothing of the machine.
MOST_LEVELS_UP = 2
LONGEST_LINE = 200
MASK = '"…"'


def with_source_lines(recording: Recording, folder: Path) -> Recording:
    """`folder` is the script's, from which paths are given."""
    whole = {each for table, names in _COLUMNS.items() for name in names for each in recording[table][name] if each}
    short = {each: shortened(each, folder) for each in sorted(whole)}
    masked = functools.cache(_masked_lines)
    lines = {}
    for location, shown in short.items():
        file, _, number = location.rpartition(":")
        if code := masked(file).get(int(number)):
            lines[shown] = readable(code.strip()[:LONGEST_LINE])
    tables = {
        table: recording[table].with_columns(pl.col(names).replace(short)) for table, names in _COLUMNS.items() if short
    }
    return recording.replace(**tables, lines=pl.DataFrame({"location": list(lines), "code": list(lines.values())}))


def shortened(location: str, folder: Path) -> str:
    file, _, line = location.rpartition(":")
    path = Path(file)
    if found := _IN_LIBRARY.fullmatch(file):
        path = Path(found[1])
    elif path.is_absolute():
        path = _from_folder(path, folder)
    return f"{path.as_posix()}:{line}"


def _from_folder(file: Path, folder: Path) -> Path:
    file, folder = file.resolve(), folder.resolve()
    for above in [folder, *folder.parents[:MOST_LEVELS_UP]]:
        if file.is_relative_to(above) and len(above.parts) > 2:
            return Path(os.path.relpath(file, folder))
    return file.relative_to(folder) if file.is_relative_to(folder) else Path(file.name)


def _masked_lines(file: str) -> dict[int, str]:
    """Strings and comments may hold secrets. A file that is not Python's has no lines."""
    if Path(file).suffix not in ("", ".py"):
        return {}
    linecache.checkcache(file)
    lines = dict(enumerate(linecache.getlines(file), 1))
    with suppress(tokenize.TokenError, SyntaxError):
        for (first, start), (last, end), mask in reversed(list(_private_parts(lines.values()))):
            rest = lines[last][end:]
            for number in range(first + 1, last + 1):
                lines[number] = mask + (rest if number == last else "")
            lines[first] = lines[first][:start] + mask + (rest if first == last else "")
        return lines
    return {}


def _private_parts(lines: Iterable[str]) -> Iterable[tuple[tuple[int, int], tuple[int, int], str]]:
    """From Python 3.12 an f-string is several tokens, and may hold others."""
    opened = []
    for token in tokenize.generate_tokens(functools.partial(next, iter(list(lines)), "")):
        kind = tokenize.tok_name[token.type]
        if kind.endswith("STRING_START"):
            opened.append(token.start)
        elif kind.endswith("STRING_END"):
            start = opened.pop()
            if not opened:
                yield start, token.end, MASK
        elif kind == "ERRORTOKEN" and token.string.strip():
            raise SyntaxError(token.string)
        elif kind in ("STRING", "COMMENT") and not opened:
            yield token.start, token.end, MASK if kind == "STRING" else ""
