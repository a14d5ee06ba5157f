"""Under JAX, do the layers add up, are their products counted exactly, and do they have the user's paths?"""

import sys
from pathlib import Path

import polars as pl
from results import row, section

import layerprof

sys.path.append(str(Path(__file__).parent.parent / "tests/support"))
import jax_factories

BATCH = 8
#: Each factory, and the closed form of its products' FLOPs.
MODELS = {"cnn": jax_factories.cnn_products, "transformer": jax_factories.transformer_products}


def measure(name, threads):
    profile = layerprof.profile(f"{jax_factories.__file__}:{name}", batch=BATCH, threads=threads)
    summary, layers = profile.table("summary").row(0, named=True), profile.table()
    title, explained = f"Flax {name}, {threads} thread{'s' * (threads > 1)}", summary["explained_pct"]
    result = (
        f"{explained:.1f}% of {summary['latency_us'] / 1000:.1f} ms, "
        f"{100 * summary['layer_sum_us'] / summary['latency_us']:.1f}% in layers; "
        f"overhead {summary['overhead_ratio']:.2f}×"
    )
    row(f"{title}: layers and framework time", result, "100 ± 15%", abs(explained - 100) <= 15)
    counted, expected = layers["product_flops"].sum(), MODELS[name](BATCH)
    row(f"{title}: product FLOPs", f"{counted:,.0f}", f"{expected:,}", counted == expected)
    named = layers.filter(pl.col("module").is_not_null())["share_pct"].sum()
    inner = layers.filter(pl.col("module").str.contains(".", literal=True))["share_pct"].sum()
    result = f"{named:.1f}% ({inner:.1f}% below the outermost module)"
    row(f"{title}: layer time with a module path", result, "≥ 90%", named >= 90)


def main():
    section("JAX")
    for name in MODELS:
        for threads in (1, 2):
            measure(name, threads)


if __name__ == "__main__":
    main()
