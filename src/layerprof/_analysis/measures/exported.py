"""The user's module path for each node of an exported or compiled model."""

import re

import polars as pl

from ..._model import node_names
from ..._model.schema import LayerKind

#: Up to this size, what a node reads is a constant such as a shape, and not a weight.
_CONSTANT_BYTES = 32


def with_modules(layers: pl.DataFrame) -> pl.DataFrame:
    """Adds `module`. It is the `parent` too where the exporter recorded it, since those nodes' names have no path."""
    nodes = layers.filter(kind=LayerKind.NODE)
    rows = nodes.select("name", "sources", "modules").iter_rows()
    recorded, named = zip(*(_paths(*row) for row in rows), strict=True) if nodes.height else ((), ())
    plain = _without_call_numbers(list(named), nodes["parameter_bytes"].to_list())
    paths = nodes.select(
        "layer", recorded=pl.Series(recorded, dtype=pl.String), named=pl.Series(plain, dtype=pl.String)
    )
    of_compiled = pl.when(kind=LayerKind.COMPILED).then("parent")
    return (
        layers.join(paths, on="layer", how="left", maintain_order="left")
        .with_columns(
            module=pl.coalesce("recorded", "named", of_compiled).replace("", None),
            parent=pl.coalesce("parent", "recorded"),
        )
        .drop("recorded", "named")
    )


def _paths(name: str | None, sources: list[str] | None, modules: list[str | None] | None) -> tuple[str | None, ...]:
    """The path that the exporter recorded for the node's main source, and the one in that source's name."""
    by_source = dict(zip(sources or [name or ""], modules or (), strict=False))
    names = [name or "", *reversed(sources or ())]
    recorded = (by_source.get(each) for each in names)
    named = map(node_names.module_path, names)
    return tuple(next((path for path in paths if path is not None), None) for paths in (recorded, named))


def _without_call_numbers(paths: list[str | None], weights: list[int | None]) -> list[str | None]:
    """A module's later calls are written `relu_1`. One with weights of its own is another module."""
    known = {
        ".".join(path.split(".")[:depth]) for path in set(paths) if path for depth in range(1, path.count(".") + 2)
    }
    has_weights = {path for path, size in zip(paths, weights, strict=True) if size and size > _CONSTANT_BYTES}

    def first_call(path: str | None) -> str | None:
        base = re.sub(r"_\d+$", "", path or "")
        return base if base in known and path not in has_weights else path

    return list(map(first_call, paths))
