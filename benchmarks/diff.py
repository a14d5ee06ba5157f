"""Does the diff line up real exports, stay quiet when nothing changed, and name what did?"""

import random
import tempfile
import time
import warnings
from pathlib import Path

import models
import polars as pl
import torch
import transformers
from huggingface_hub import hf_hub_download
from onnxruntime.quantization import quantize_dynamic
from report import large_table
from results import row, section

import layerprof
from layerprof._analysis.diff.compare import compare
from layerprof._api.sources import Sources
from layerprof._correlate.merge import merge

POOL, PLANTED_POOL, SIDE = 30, 15, 5
QUICK = {"threads": 1, "runs": 5}


def aligned(what, a, b):
    ours, theirs = compare(a._recording, b._recording, "layers").matched_pct
    rows = layerprof.diff(a, b)
    result = (
        f"{ours:.1f}% and {theirs:.1f}%, in {rows.height} rows; the largest holds "
        f"{rows['a_us'].max() / rows['a_us'].sum():.0%}"
    )
    row(f"Time aligned: {what}", result, "≥ 95%", min(ours, theirs) >= 95)


def exports(folder):
    cases = {
        "ResNet-50": (transformers.AutoModelForImageClassification, "microsoft/resnet-50", torch.randn(1, 3, 224, 224)),
        "DistilBERT": (transformers.AutoModel, "distilbert/distilbert-base-uncased", torch.randint(1000, (1, 128))),
    }
    for title, (loader, name, x) in cases.items():
        model = loader.from_pretrained(name, return_dict=False).eval()
        eager = layerprof.profile(model, x, **QUICK)
        for dynamo in (False, True):
            torch.onnx.export(model, (x,), folder / "model.onnx", dynamo=dynamo, verbose=False)
            exported = layerprof.profile(folder / "model.onnx", **QUICK)
            aligned(f"{title} and its {'dynamo' if dynamo else 'TorchScript'} export", eager, exported)
            ours, theirs = (each.table("summary")["flops"].item() for each in (eager, exported))
            row(
                f"FLOPs of that export over {title}'s",
                f"{theirs / ours:.3f}×",
                "1 ± 0.02",
                abs(theirs / ours - 1) <= 0.02,
            )
    full = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    quantize_dynamic(full, folder / "int8.onnx")
    aligned(
        "MiniLM in fp32 and int8", layerprof.profile(full, **QUICK), layerprof.profile(folder / "int8.onnx", **QUICK)
    )


def pools():
    """Fresh processes of the network as it is and with the planted slowdown, taking turns."""
    plain, planted = [], []
    for number in range(POOL):
        for factory, pool in [("network", plain)] + [("slowed_network", planted)] * (
            number % (POOL // PLANTED_POOL) == 0
        ):
            pool.append(layerprof.profile(f"{models.__file__}:{factory}", threads=1))
    return plain, planted


def together(profiles):
    recordings = [each._recording.only("timings", "gaps") for each in profiles]
    numbered = [
        each.replace(steps=each["steps"].with_columns(process=number)) for number, each in enumerate(recordings)
    ]
    return layerprof.Profile(Sources.of(merge(numbered)))


def verdicts(plain, planted):
    chance = random.Random(0)

    def named(a, b):
        return (
            layerprof.diff(together(a), together(b))
            .filter(pl.col("verdict").is_in(["slower", "faster"]))
            .select("name", "verdict")
            .rows()
        )

    draws = [chance.sample(plain, 2 * SIDE) for _ in range(40)]
    alarms = sum(bool(named(draw[:SIDE], draw[SIDE:])) for draw in draws)
    row("Identical models with a `slower` or `faster` layer", f"{alarms} of 40", "≤ 1", alarms <= 1)
    found = sum(
        named(chance.sample(plain, SIDE), chance.sample(planted, SIDE)) == [(models.PLANTED, "slower")]
        for _ in range(20)
    )
    before = together(plain).table().filter(name=models.PLANTED).row(0, named=True)
    what = f"A slowdown of 15% in a layer with {before['share_pct']:.1f}% of the time, and no other, is named"
    row(what, f"{found} of 20", "≥ 16", found >= 16)


def large(folder):
    """Once with the same names, and once with none in common, so that only order and shape can match them."""
    table = pl.read_csv(large_table(folder / "a.csv", 20_000))
    table.with_columns(pl.col("layer_name") + "_renamed").filter(pl.col("layer_index") % 50 != 0).write_csv(
        folder / "b.csv"
    )
    for way, other in (("name", "a.csv"), ("order", "b.csv")):
        a, b = layerprof.load(folder / "a.csv"), layerprof.load(folder / other)
        start = time.perf_counter()
        layerprof.diff(a, b)
        seconds = time.perf_counter() - start
        row(f"Aligning 20,000 layers by {way}", f"{seconds:.1f} s", "< 5 s", seconds < 5)


def main():
    section("The diff")
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as name:
        exports(Path(name))
        large(Path(name))
        verdicts(*pools())


if __name__ == "__main__":
    main()
