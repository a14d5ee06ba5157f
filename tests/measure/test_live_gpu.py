"""What the simulated device cannot show: ONNX Runtime on a GPU, placing inputs, and a real GPU if there is one."""

import json

import factories
import onnxruntime
import pytest
import torch
from probing import record_into
from torch.nn.utils.rnn import pack_padded_sequence

import layerprof
from layerprof._api.sources import Sources
from layerprof._measure import results
from layerprof_probe.protocol.messages import RESULT
from layerprof_probe.protocol.options import Options
from layerprof_probe.runtimes.pytorch import devices, files
from layerprof_probe.runtimes.pytorch.call import Call

META = torch.device("meta")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no CUDA device")


def test_onnx_runtime_with_no_kernels_keeps_its_latency_shapes_and_memory(tmp_path):
    record_into(tmp_path, "demo", Options(runs=2))
    result = json.loads((tmp_path / RESULT).read_text())
    result["facts"] |= {"device": "cuda", "provider": "CUDAExecutionProvider"}
    result["recorded"]["calibration_ns"] = None
    (tmp_path / RESULT).write_text(json.dumps(result))
    trace = tmp_path / "trace.json"
    trace.write_text(trace.read_text().replace("CPUExecutionProvider", "CUDAExecutionProvider"))
    profile = layerprof.Profile(Sources.of(results.read_result(tmp_path, "demo", Options())))
    summary = profile.table("summary").row(0, named=True)
    assert summary["device"] == "cuda" and summary["latency_us"] > 0 and summary["peak_memory_bytes"] > 0
    assert profile.table()["output_shapes"].null_count() == 0 and "launching" in profile.warnings[0]
    assert profile.table()["duration_us"].count() == 0 and summary["layer_sum_us"] is None
    assert profile.table("findings").is_empty() and summary["pct_of_roof"] is None


class Packs(torch.nn.Module):
    def forward(self, x, lengths, packed):
        return pack_padded_sequence(x, lengths, batch_first=True).data + packed.data


def test_lengths_and_packed_sizes_stay_on_the_cpu():
    x, lengths = torch.ones(2, 3, 4), torch.tensor([3, 2])
    call = Call.of(Packs(), (x, lengths, pack_padded_sequence(x, lengths, batch_first=True)))
    x, lengths, packed = devices.placed(Packs(), call, META, []).args
    assert [each.device.type for each in (x, lengths, packed.data, packed.batch_sizes)] == ["meta", "cpu"] * 2


def test_inputs_stay_where_the_owner_put_them_unless_the_model_then_fails():
    x = torch.ones(2)
    moves_them = factories.Does(lambda x: x.to(META))
    assert devices.placed(moves_them, Call.of(moves_them, x), META, ["x"]).args[0].device.type == "cpu"
    needs_them = factories.Does(lambda x: x + torch.ones(2, device=META))
    assert devices.placed(needs_them, Call.of(needs_them, x), META, ["x"]).args[0].device == META


def test_an_exported_graph_makes_its_tensors_on_the_new_device():
    program = torch.export.export(factories.Does(lambda x: x + torch.arange(2.0)), (torch.ones(2),))
    assert files.on_device(program, "meta").module()(torch.ones(2, device=META)).device == META


@needs_gpu
@pytest.mark.parametrize("mode", ["infer", "train"])
def test_pytorch_on_a_gpu(mode):
    state = torch.cuda.get_rng_state()
    profile = layerprof.profile(*factories.net(8), device="cuda", mode=mode)
    summary = profile.table("summary").row(0, named=True)
    assert summary["attributed_pct"] > 95 and 0 < summary["busy_us"] < summary["latency_us"]
    assert profile.table().filter(type="Conv2d")["kernel_count"].min() >= 1
    assert torch.equal(state, torch.cuda.get_rng_state())


@needs_gpu
def test_onnx_runtime_on_a_gpu():
    if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        pytest.skip("this ONNX Runtime has no CUDA provider")
    profile = layerprof.profile("demo", device="cuda")
    assert profile.table("summary")["device"].item() == "cuda"
    assert profile.table("kernels").height or "launching" in " ".join(profile.warnings)
