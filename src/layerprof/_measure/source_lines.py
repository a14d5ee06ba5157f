"""Shortens the locations in a new recording, and keeps the line of code at each, with its strings masked."""

import functools
import linecache
import tokenize
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import polars as pl

from layerprof_probe.protocol.memory import Growth, Memory

from .._model.errors import readable
from .._model.locations import shortened
from .._model.manifest import Manifest
from .._model.recording import Recording

#: The columns that hold a location, by their table.
_COLUMNS = {"layers": ["location"], "ranges": ["location", "hottest_line"], "loop": ["location"]}
LONGEST_LINE = 200
MASK = '"…"'


def with_source_lines(recording: Recording, folder: Path) -> Recording:
    """`folder` is the script's, from which paths are given."""
    whole = {each for table, names in _COLUMNS.items() for name in names for each in recording[table][name] if each}
    whole |= _in_manifest(recording.manifest)
    short = {each: shortened(each, folder) for each in sorted(whole)}
    masked = functools.cache(_masked_lines)
    lines = {}
    for location, shown in short.items():
        file, _, number = location.rpartition(":")
        if code := masked(file).get(int(number)):
            lines[shown] = readable(code.strip()[:LONGEST_LINE])
    _shorten_in(recording.manifest, short)
    tables = {
        table: recording[table].with_columns(pl.col(names).replace(short)) for table, names in _COLUMNS.items() if short
    }
    return recording.replace(**tables, lines=pl.DataFrame({"location": list(lines), "code": list(lines.values())}))


def _in_manifest(manifest: Manifest) -> set[str]:
    memory = manifest.memory or Memory()
    growth = [*memory.growth, *(each.growth for each in memory.piled)]
    places = [*(each.location for each in growth), memory.ran_out and memory.ran_out.place.location]
    if threads := manifest.other_threads:
        places += [each.location for each in (threads.busy, threads.loading) if each]
    return {
        *(manifest.usage.lines.values() if manifest.usage else ()),
        *(each for each in places if isinstance(each, str)),
    }


def _shorten_in(manifest: Manifest, short: Mapping[str, str]) -> None:
    if usage := manifest.usage:
        manifest.usage = replace(usage, lines={role: short[line] for role, line in usage.lines.items()})
    if threads := manifest.other_threads:
        busy, loading = (
            each and replace(each, location=short[each.location]) for each in (threads.busy, threads.loading)
        )
        manifest.other_threads = replace(threads, busy=busy, loading=loading)
    if memory := manifest.memory:

        def shortened(growth: Growth) -> Growth:
            return replace(growth, location=short.get(growth.location or ""))

        piled = [replace(each, growth=shortened(each.growth)) for each in memory.piled]
        manifest.memory = memory = replace(memory, growth=list(map(shortened, memory.growth)), piled=piled)
        if ran_out := memory.ran_out:
            place = replace(ran_out.place, location=short.get(ran_out.place.location or ""))
            manifest.memory = replace(memory, ran_out=replace(ran_out, place=place))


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
