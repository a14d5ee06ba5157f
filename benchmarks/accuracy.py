"""Do the layers add up to the unprofiled latency, and does a layer of known time read right?"""

import re
import statistics
import time
from pathlib import Path

import models
import torch
from results import row, section

import layerprof

FACTORIES = Path(models.__file__)
#: Each model, and how far from its latency the layers and the framework time may be, in percent.
MODELS = {
    "hf:microsoft/resnet-50": 5,
    "hf:distilbert/distilgpt2": 5,
    "hf:google-t5/t5-small": 5,
    "hf:openai/whisper-tiny": 5,
    "demo": 10,
    "hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx": 10,
    f"{FACTORIES}:tiny": 10,
    "keras:MobileNet": 10,
    "keras:InceptionV3": 10,
}
MXNET = FACTORIES.parent.parent / ".venv-mxnet"


def adds_up(model, limit, **options):
    profile = layerprof.profile(model, threads=1, **options)
    summary = profile.table("summary").row(0, named=True)
    result = (
        f"{summary['explained_pct']:.1f}% of {summary['latency_us'] / 1000:.1f} ms; "
        f"overhead {summary['overhead_ratio']:.2f}×"
    )
    if summary["native_latency_us"]:
        result += f"; the user's own form {summary['native_latency_us'] / 1000:.1f} ms"
    name = "800 tiny modules" if model.endswith(":tiny") else f"`{model}`"
    row(name, result, f"100 ± {limit}%", abs(summary["explained_pct"] - 100) <= limit)
    return profile


def under_the_roof(model, profile):
    coverage, highest = (
        profile.table("summary")["flops_coverage_pct"].item(),
        profile.table("roofline")["pct_of_roof"].max(),
    )
    row(f"`{model}`", f"{coverage:.1f}%; {highest:.0f}%", "≥ 95%; ≤ 110%", coverage >= 95 and highest <= 110)


def known_waits():
    read = layerprof.profile(*models.waits(), threads=1).table()["duration_us"]
    for asked, got in zip(models.WAITS_US, read, strict=True):
        allowed = max(3, 0.02 * asked)
        row(f"A module that waits {asked:,} µs", f"{got:,.1f} µs", f"± {allowed:g} µs", abs(got - asked) <= allowed)


def bare_product():
    """The product is timed alone before and after each profile, so that drift hits both alike."""
    model, (x,) = models.bare_product()

    def alone_us():
        start = time.perf_counter_ns()
        with torch.no_grad():
            x @ model.weight
        return (time.perf_counter_ns() - start) / 1000

    ratios = []
    for _ in range(5):
        alone = [alone_us() for _ in range(10)]
        layers = layerprof.profile(model, x, runs=10).table()
        alone += [alone_us() for _ in range(10)]
        ratios.append(layers.filter(name="aten::matmul")["duration_us"].item() / statistics.median(alone))
    ratio = statistics.median(ratios)
    row("A bare matrix product, over its time alone", f"{ratio:.3f}×", "1 ± 0.1", abs(ratio - 1) <= 0.1)


def main():
    torch.set_num_threads(1)
    section("Accuracy: layers and framework time against unprofiled latency")
    profiles = {model: adds_up(model, limit) for model, limit in MODELS.items()}
    for model in ("gluoncv:resnet50_v1", "gluoncv:mobilenet1.0") if MXNET.exists() else ():
        adds_up(model, 10, python=MXNET)
    known_waits()
    bare_product()
    section("Rooflines: the time that has FLOPs, and the layer nearest its roof")
    for model, profile in profiles.items():
        if re.search("resnet|gpt2|MiniLM|MobileNet", model):
            under_the_roof(model, profile)


if __name__ == "__main__":
    main()
