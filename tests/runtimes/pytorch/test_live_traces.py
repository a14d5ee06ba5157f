"""Traces that a user would record with torch.profiler."""

import factories
import torch
from traces import steps_that_count

import layerprof


def test_torch_profiler_with_modules_shapes_memory_and_backward(tmp_path):
    model, inputs = factories.net()
    options = {"record_shapes": True, "profile_memory": True, "with_stack": True}
    with torch.profiler.profile(
        schedule=torch.profiler.schedule(wait=0, warmup=1, active=3, repeat=1), **options
    ) as profiler:
        for _ in range(4):
            model(*inputs).sum().backward()
            profiler.step()
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    profile = layerprof.load(tmp_path / "trace.json")
    stem = profile.table().filter(name="Net_0.Conv2d_0")
    product = 2 * 8 * 16 * 16 * 27
    assert stem.select("phase", "product_flops").rows() == [("forward", product), ("backward", product)]
    assert stem["input_shapes"][0].to_list()[0] == [1, 3, 16, 16]
    assert stem["allocated_bytes"][0] == 8192
    assert profile.table("summary")["steps"].item() == steps_that_count(profile)
