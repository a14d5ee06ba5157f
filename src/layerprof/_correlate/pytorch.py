"""Finds the layers among PyTorch's modules and operators."""

import numpy as np
import polars as pl

from . import nesting
from .nesting import indexes, mask, nullable, take


def find_layers(spans: pl.DataFrame, modules: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The executions of layers, and the calls of parent modules, as `assemble` takes them.

    `modules` has the `span`, `path`, `type` and `leaf` of each call of a module. A layer is a call of a leaf module,
    or an outermost operator outside any. Whatever has a module call inside it is neither.
    """
    parent = indexes(spans["parent"])
    is_module = mask(spans, pl.col("kind") == "module")
    container = nesting.holding(parent, is_module)
    modules = modules.with_columns(leaf=pl.col("leaf") & pl.Series(~container[modules["span"].to_numpy()]))
    is_leaf = np.zeros(spans.height, dtype=bool)
    is_leaf[modules.filter("leaf")["span"].to_numpy()] = True
    is_operator = mask(spans, pl.col("kind") == "operator") & ~container
    outermost = is_operator & (nesting.enclosing(parent, is_operator | is_leaf) < 0)

    holder = nullable(take(nesting.nearest(parent, is_module), parent)).alias("holder")
    operators = (
        spans.select("span", holder, type=pl.col("name"))
        .filter(outermost)
        .with_columns(pl.col("type").cast(pl.String))
        .join(modules.select(holder="span", parent="path"), on="holder", how="left", maintain_order="left")
        .with_columns(pl.col("parent").fill_null(""), kind=pl.lit("operator"))
        .with_columns(name=pl.when(pl.col("parent") == "").then("type").otherwise(pl.format("{}/{}", "parent", "type")))
    )
    leaves = modules.filter("leaf").with_columns(
        name=pl.when(pl.col("path") == "").then("type").otherwise("path"), kind=pl.lit("module")
    )
    runs = pl.concat([leaves, operators], how="diagonal_relaxed").with_columns(phase=pl.lit("forward"))
    return runs, modules.filter(~pl.col("leaf")).select("span", module="path")
