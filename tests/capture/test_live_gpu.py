"""The reading half of a live GPU run, on a CPU recording to which launches and kernels have been added."""

import json

import factories
import pytest
import traces

import layerprof
from layerprof._api.sources import Sources
from layerprof._capture import run
from layerprof_probe.measure import measure
from layerprof_probe.options import Options
from layerprof_probe.protocol import RESULT, Request
from layerprof_probe.runtime import Live


@pytest.fixture
def as_if_on_gpu(tmp_path):
    measure(Request(runs=3, warmup=1), Live(*factories.net()), tmp_path, lambda *state: None)
    result = json.loads((tmp_path / RESULT).read_text())
    steps = [step for step in result["steps"] if step["pass_"] not in ("layers", "kernels")]
    result["steps"] = [step | {"pass_": step["pass_"].replace("operators", "layers")} for step in steps]
    result["facts"] |= {"device": "cuda", "device_name": "Tesla T4"}
    recorded = result["recorded"]
    recorded |= {"printed": [], "timers": []}
    recorded["traces"]["layers"] = recorded["traces"].pop("operators")
    (tmp_path / RESULT).write_text(json.dumps(result))
    return [tmp_path / name for name in recorded["traces"]["layers"]]


def test_layers_get_their_kernels_time(as_if_on_gpu, tmp_path):
    correlation = 0
    for path in as_if_on_gpu:
        trace = json.loads(path.read_text())
        for each in [event for event in trace["traceEvents"] if event["name"] == "aten::convolution"]:
            correlation += 1
            launch = traces.launch(each["ts"] + 0.5, correlation) | {"pid": each["pid"], "tid": each["tid"], "dur": 0.1}
            trace["traceEvents"] += [launch, traces.kernel("conv", each["ts"] + 30, 7, correlation)]
        path.write_text(json.dumps(trace))
    profile = layerprof.Profile(Sources.of(run.read_result(tmp_path, "net", Options())))
    layers, summary = profile.table(), profile.table("summary").row(0, named=True)
    assert layers["duration_us"].to_list() == [7 * (kind == "Conv2d") for kind in layers["type"]]
    assert (summary["layer_sum_us"], summary["busy_us"], summary["attributed_pct"]) == (21, 21, 100)
    assert profile.table("kernel-names")["calls"].to_list() == [9] and summary["bound"] is not None
    assert profile.table("findings")["finding"][0] == "host-bound"


def test_a_run_with_no_kernels_is_an_error(as_if_on_gpu, tmp_path):
    with pytest.raises(layerprof.InputError, match="No GPU kernel"):
        run.read_result(tmp_path, "net", Options())
