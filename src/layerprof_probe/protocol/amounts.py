"""Amounts as people read them."""

from __future__ import annotations


def duration(microseconds: float) -> str:
    size = abs(microseconds)
    unit, scale = ("s", 1e6) if size >= 1e6 else ("ms", 1e3) if size >= 1e3 else ("µs", 1)
    return f"{three_digits(microseconds / scale)} {unit}"


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if abs(count) < 1000:
            return f"{count:.0f} B" if unit == "B" else f"{three_digits(count)} {unit}"
        count /= 1024
    return f"{three_digits(count)} TiB"


def quantity(count: float) -> str:
    for prefix in ("", "k", "M", "G", "T"):
        if abs(count) < 1000:
            return f"{three_digits(count)} {prefix}" if prefix else f"{count:.0f}"
        count /= 1000
    return f"{three_digits(count)} P"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def three_digits(value: float) -> str:
    return f"{value:,.{0 if abs(value) >= 100 or not value else 1 if abs(value) >= 10 else 2}f}"
