"""The `folded` table: repeated blocks, such as `layers.0` to `layers.31`, as one row for each of their layers."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import polars as pl

from ..._model.categories import PRODUCTS
from ..._model.columns import COLUMNS
from ..._model.recording import Recording, derived
from ..._model.table import Table
from .layers import single_layers

FOLDED_COLUMNS = [
    "index",
    "name",
    "type",
    "phase",
    "blocks",
    "duration_us",
    "share_pct",
    "mean_us",
    "least_us",
    "most_us",
    "odd_block",
    "output_shapes",
    "allocated_bytes",
    "flops",
]
ODD_RATIO, ODD_US = 1.5, 20
MOST_RUNS = 4
_NUMBER = "[0-9]+"


class _Member(NamedTuple):
    row: int
    #: The numbers in its name, as they are written.
    numbers: tuple[str, ...]


def folded(recording: Recording) -> Table:
    brief = ["name", "duration_us", "blocks", "least_us", "most_us", "share_pct", "odd_block", "type"]
    return Table.of("folded", folds(recording), FOLDED_COLUMNS, brief)


@derived
def folds(recording: Recording) -> pl.DataFrame:
    """The table's columns, and as rows in `layers` each fold's `members` and its `slowest`."""
    layers = single_layers(recording).with_row_index("row")
    names = layers["name"].to_list()
    first_rows = list(range(layers.height))
    for rows in _alike(layers):
        members = [_Member(row, tuple(re.findall(_NUMBER, names[row]))) for row in rows]
        for repeats in _repeats(members):
            first = repeats[0].row
            names[first] = _name(names[first], repeats)
            for member in repeats:
                first_rows[member.row] = first
    time = pl.col("duration_us")
    is_odd = (pl.len() > 2) & (time.max() > ODD_RATIO * time.median()) & (time.max() - time.median() > ODD_US)
    return (
        layers.with_columns(fold=pl.Series(first_rows, dtype=pl.Int64), folded=pl.Series(names, dtype=pl.String))
        .group_by("fold", maintain_order=True)
        .agg(
            *(COLUMNS[name].combined() for name in ("duration_us", "share_pct", "allocated_bytes", "flops")),
            pl.col("index", "type", "phase", "output_shapes").first(),
            name=pl.col("folded").first(),
            members="row",
            slowest=pl.col("row").sort_by("duration_us").last(),
            blocks=pl.len(),
            mean_us=time.mean(),
            least_us=time.min(),
            most_us=time.max(),
            odd_block=pl.when(is_odd).then(pl.col("name").sort_by("duration_us").last()),
        )
    )


def _alike(layers: pl.DataFrame) -> list[list[int]]:
    """Layers that do the same work, and whose names differ only in numbers. Weights and FLOPs tell 1×1 from 3×3."""
    # Where a source has only outputs, the layer before stands for a product's input.
    lacks_input = pl.col("input_shapes").is_null() & pl.col("flops").is_null() & pl.col("category").is_in(PRODUCTS)
    layers = layers.with_columns(before=pl.when(lacks_input).then(pl.col("output_shapes").shift()))
    groups = layers.drop_nulls("name").group_by(
        "before",
        "phase",
        "kind",
        "type",
        "occurrence",
        "input_shapes",
        "output_shapes",
        "parameter_bytes",
        pl.col("flops").round_sig_figs(6),
        pl.col("name").str.replace_all(_NUMBER, "0"),
    )
    return groups.agg("row").filter(pl.col("row").list.len() > 1)["row"].to_list()


def _repeats(members: list[_Member]) -> Iterator[list[_Member]]:
    """Splits them until a name can say exactly who is in each part: every combination, or one from each block."""
    values = _values(members)
    varying = [place for place, each in enumerate(values) if len(each) > 1]
    if _is_every_combination(members) or len(values[varying[0]]) == len(members):
        yield members
        return
    last = varying[-1]
    keys: Sequence[object] = [member.numbers[last] for member in members]
    if len(values[last]) == len(members):
        # A count through the whole model, as in `Block_3.Linear_12`, says nothing of a layer's place in its block.
        keys = list(_turns(member.numbers[:last] for member in members))
    if len(set(keys)) == 1:
        keys = [member.numbers[varying[0]] for member in members]
    parts = defaultdict(list)
    for key, member in zip(keys, members, strict=True):
        parts[key].append(member)
    for part in parts.values():
        yield from _repeats(part)


def _turns(blocks: Iterable[tuple[str, ...]]) -> Iterator[int]:
    seen: Counter[tuple[str, ...]] = Counter()
    for block in blocks:
        seen[block] += 1
        yield seen[block]


def _values(members: list[_Member]) -> list[set[str]]:
    return [set(numbers) for numbers in zip(*(member.numbers for member in members), strict=True)]


def _is_every_combination(members: list[_Member]) -> bool:
    return math.prod(map(len, _values(members))) == len({member.numbers for member in members})


def _name(first: str, members: list[_Member]) -> str:
    """`h.0.mlp` to `h.5.mlp` give `h.{0-5}.mlp`. A number that only follows from the block's is `*`."""
    is_whole, written = _is_every_combination(members), []
    has_block = False
    for values in _values(members):
        if len(values) == 1:
            written.append(values.pop())
        else:
            written.append("*" if has_block and not is_whole else _as_set(values))
            has_block = True
    numbers = iter(written)
    return re.sub(_NUMBER, lambda _: next(numbers), first)


def _as_set(values: set[str]) -> str:
    ordered = sorted(values, key=lambda digits: (len(digits), digits))
    # Python refuses to read a number of thousands of digits.
    neighbours = groupby(enumerate(ordered), lambda pair: int(pair[1][-18:]) - pair[0])
    runs = [[digits for _, digits in run] for _, run in neighbours]
    parts = [run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs]
    if len(parts) > MOST_RUNS:
        parts = [*parts[:2], "…", parts[-1]]
    return "{" + ",".join(parts) + "}"
