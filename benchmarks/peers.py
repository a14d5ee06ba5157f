"""Beside torch.profiler and TorchLens: how near the layers come to the latency, and the time to a finished table."""

import statistics
import time
from contextlib import ExitStack

import models
import torch
import transformers
from results import row, section

import layerprof

RUNS = 20


def seconds(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def ours(model, x):
    summary = layerprof.profile(model, x, runs=RUNS).table("summary").row(0, named=True)
    return summary["layer_sum_us"] + summary["framework_us"]


def operators(model, x):
    """torch.profiler as it comes, which has no layers."""
    with torch.profiler.profile() as profiler:
        for _ in range(RUNS):
            model(x)
    return sum(each.self_cpu_time_total for each in profiler.key_averages()) / RUNS


def hooks(model, x):
    """torch.profiler with the usual hooks that name each module."""
    opened = []
    with ExitStack() as stack:
        for name, module in model.named_modules():

            def enter(module, inputs, name=name):
                opened.append(torch.profiler.record_function(f"module {name}").__enter__())

            stack.enter_context(module.register_forward_pre_hook(enter))
            stack.enter_context(module.register_forward_hook(lambda *_: opened.pop().__exit__(None, None, None)))
        return operators(model, x)


def torchlens(model, x):
    """One step, which is all that it records."""
    import torchlens

    return sum(float(layer.func_duration or 0) for layer in torchlens.trace(model, x).layer_list) * 1e6


TOOLS = {
    "layerprof": ours,
    "torch.profiler, operators only": operators,
    "torch.profiler with module hooks": hooks,
    "TorchLens, one step": torchlens,
}


@torch.no_grad()
def trial(tool, model, x):
    """The tool's sum over the plain latency from just before and after it, and the seconds that it took."""
    plain = [seconds(lambda: model(x))[0] for _ in range(10)]
    waited, total_us = seconds(lambda: tool(model, x))
    plain += [seconds(lambda: model(x))[0] for _ in range(10)]
    return total_us / 1e6 / statistics.median(plain), waited


def main():
    torch.set_num_threads(1)
    section("Beside other profilers: their times' sum over the plain latency, and the wait for a table")
    resnet = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50", return_dict=False)
    for title, (model, (x,)) in {
        "ResNet-50": (resnet, (torch.randn(1, 3, 224, 224),)),
        "800 tiny modules": models.tiny(),
    }.items():
        model.eval()
        rounds = [[trial(tool, model, x) for tool in TOOLS.values()] for _ in range(3)]
        for name, trials in zip(TOOLS, zip(*rounds, strict=True), strict=True):
            ratio, waited = map(statistics.median, zip(*trials, strict=True))
            row(f"{title}: {name}", f"{ratio:.2f}×; {waited:.1f} s")


if __name__ == "__main__":
    main()
