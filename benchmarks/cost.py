"""What does a profile cost, in plain steps of the same model, and in memory?"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import models
import onnx_models
import psutil
import torch
from results import row, section

import layerprof

RUNTIME_ALONE = """
import sys, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options)
for _ in range(20):
    session.run(None, {"t0": numpy.ones((1, 4096), numpy.float32)})
"""


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def in_steps(step, profile, trials):
    """The middle trial, each over the plain steps just before and after it."""

    def plain():
        with torch.no_grad():
            return [seconds(step) for _ in range(7)][2:]

    ratios = []
    for _ in range(trials):
        before = plain()
        ratios.append(seconds(profile) / statistics.median(before + plain()))
    return statistics.median(ratios)


def inference(title, model, x, most):
    cost = in_steps(lambda: model(x), lambda: layerprof.profile(model, x, runs=20).table(), trials=5)
    row(f"{title}, 20 runs", f"{cost:.0f} steps", f"≤ {most}", cost <= most)


def peaks_mb(folder, *arguments):
    """The most that a Python and its children hold together in memory, and in temporary files."""
    scratch = Path(tempfile.mkdtemp(dir=folder))
    command = [sys.executable, *map(str, arguments)]
    process = psutil.Popen(
        command, env=os.environ | {"TMPDIR": str(scratch)}, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    memory = files = 0
    while process.poll() is None:
        with suppress(psutil.Error, FileNotFoundError):
            memory = max(memory, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
            files = max(files, sum(file.stat().st_size for file in scratch.rglob("*")))
        time.sleep(0.01)
    assert process.returncode == 0, command
    return memory / 1e6, files / 1e6


def generation(folder):
    model, inputs = models.toy_gpt()
    cost = in_steps(
        lambda: model.generate(**inputs, max_new_tokens=256, do_sample=False),
        lambda: layerprof.profile(model, inputs, mode="generate", new_tokens=256).report(folder / "gpt.html"),
        trials=3,
    )
    title = "A small GPT, 256 new tokens, with its report"
    row(title, f"{cost:.0f} steps", "≤ 90", cost <= 90)
    options = ["--mode", "generate", "--new-tokens", 256, "--threads", 1, "-o", folder / "gpt.lprof"]
    memory, files = peaks_mb(folder, "-m", "layerprof", "run", f"{models.__file__}:toy_gpt", *options)
    row("The same: memory", f"{memory:.0f} MB", "≤ 1,000 MB", memory <= 1000)
    row("The same: temporary files", f"{files:.0f} MB", "≤ 200 MB", files <= 200)


def large_graph(folder, external):
    file = onnx_models.one_gigabyte(folder / "large.onnx", external)
    alone, _ = peaks_mb(folder, "-c", RUNTIME_ALONE, file)
    ours, _ = peaks_mb(folder, "-m", "layerprof", "run", file, "--threads", 1, "-o", folder / "large.lprof")
    title = f"1 GB of ONNX weights {'beside' if external else 'in'} the file: memory over ONNX Runtime's alone"
    row(title, f"{ours / alone:.2f}× ({ours:,.0f} MB against {alone:,.0f})", "≤ 2×", ours <= 2 * alone)


def main():
    import transformers

    torch.set_num_threads(1)
    section("Cost of a profile")
    resnet = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    # This leaves the CPU's peaks in the cache.
    layerprof.profile(resnet, runs=3)
    inference("ResNet-50", resnet, torch.randn(1, 3, 224, 224), 55)
    tiny, (x,) = models.tiny_1248()
    inference("1,248 tiny layers", tiny, x, 220)
    with tempfile.TemporaryDirectory() as folder:
        generation(Path(folder))
        for external in (False, True):
            large_graph(Path(folder), external)


if __name__ == "__main__":
    main()
