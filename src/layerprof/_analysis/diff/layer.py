"""A layer, as alignment sees it."""

from typing import NamedTuple

import polars as pl

from ..._model.node_names import CONVERTER, before_quantising


class Layer(NamedTuple):
    name: str | None
    type: str | None
    kind: str
    phase: str | None
    occurrence: int
    parent: str | None
    category: str | None
    sources: list[str] | None
    modules: list[str | None] | None
    inserted: bool | None
    output_shapes: list[list[int]] | None

    @property
    def originals(self) -> list[str]:
        """The names that it had in the user's model."""
        return [before_quantising(name) for name in self.sources or [self.name or ""] if name]

    @property
    def is_inserted(self) -> bool:
        return bool(self.inserted or (self.category == "conversion" and CONVERTER.search(self.name or "")))


def listed(layers: pl.DataFrame) -> list[Layer]:
    return [Layer(*row) for row in layers.select(Layer._fields).iter_rows()]
