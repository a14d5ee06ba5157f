"""Do training, generation and compiled models keep their layers' names, and add up?"""

import polars as pl
from results import row, section

import layerprof
from layerprof._analysis.diff.compare import compare

MODELS = {"ResNet-50": "hf:microsoft/resnet-50", "distilgpt2": "hf:distilbert/distilgpt2"}


def share(layers, condition):
    return 100 * layers.filter(condition)["duration_us"].sum() / layers["duration_us"].sum()


def training(title, model):
    profile = layerprof.profile(model, mode="train", threads=1, runs=8)
    layers, summary = profile.table(), profile.table("summary").row(0, named=True)
    paths = layers.filter(pl.col("name").str.contains("/") | ~pl.col("estimated"), phase="forward")["name"]
    named = share(layers.filter(phase="backward"), pl.col("name").is_in(paths.implode()))
    row(f"{title} in training: backward time with a module path", f"{named:.1f}%", "≥ 95%", named >= 95)
    whole = 100 * summary["layer_sum_us"] / summary["latency_us"]
    row(
        f"{title} in training: the phases over an unprofiled step", f"{whole:.1f}%", "100 ± 10%", abs(whole - 100) <= 10
    )


def compiled(title, model):
    eager, fused = (layerprof.profile(model, compile=each, threads=1, runs=5) for each in (False, True))
    named = share(fused.table(), pl.col("sources").list.len() > 0)
    row(f"{title} compiled: layer time with module paths", f"{named:.1f}%", "≥ 90%", named >= 90)
    comparison = compare(eager._recording, fused._recording, "layers")
    least, rows = min(comparison.matched_pct), comparison.table.frame.height
    row(f"{title} compiled: time aligned with eager", f"{least:.1f}%, in {rows} rows", "≥ 90%", least >= 90)


def generation():
    profile = layerprof.profile(MODELS["distilgpt2"], mode="generate", threads=1, runs=5)
    products = profile.table("roofline").filter(pl.col("type").is_in(["Conv1D", "Linear"]), phase="decode")
    bound = products.filter(bound="memory").height
    row(
        "distilgpt2: decode's matrix products that are memory-bound",
        f"{bound} of {products.height}",
        "all",
        bound == products.height > 0,
    )
    same = not any("different tokens" in note.text for note in profile._recording.manifest.notes)
    row("distilgpt2: the same tokens in every pass", "yes" if same else "no", "yes", same)
    explained = profile.table("summary")["explained_pct"].item()
    row("distilgpt2 generating: layers and framework time over latency", f"{explained:.1f}%")


def main():
    section("Training, generation and compiled models")
    for title, model in MODELS.items():
        training(title, model)
        compiled(title, model)
    generation()


if __name__ == "__main__":
    main()
