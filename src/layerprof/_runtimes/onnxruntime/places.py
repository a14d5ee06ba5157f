"""Where the result of each layer can be tapped: at its own node or, in the reference, at the user's last node in it."""

import re

import polars as pl

from ..._model.recording import Recording
from ..base.runtime import Place


def places(recording: Recording, layers: pl.DataFrame, is_reference: bool) -> list[list[Place]]:
    rows = layers.select("name", "runtime_name", "sources", "inserted").rows()
    if is_reference:
        return [[Place(each) for each in (sources or [])[-1:]] for _, _, sources, _ in rows]
    # A node with no name goes by its output.
    return [[Place(each) for each in (own, name) if each and not inserted] for name, own, _, inserted in rows]


def unquantised_name(name: str) -> str:
    return re.sub(r"_quant(_.*)?$", "", name)
