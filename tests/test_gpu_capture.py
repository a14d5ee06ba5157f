"""The reading half of a live GPU run, on a CPU recording to which launches and kernels have been added."""

import json

import factories
import pytest
import traces

import layerprof
from layerprof._api.sources import Opened
from layerprof._capture import run
from layerprof._capture.options import Options
from layerprof_probe.models import Live
from layerprof_probe.record import RESULT, record


@pytest.fixture
def as_if_on_gpu(tmp_path):
    record(Options(runs=3, warmup=1).request(""), Live(*factories.net()), tmp_path, lambda *state: None)
    result = json.loads((tmp_path / RESULT).read_text())
    steps = [step for step in result["steps"] if step["pass"] not in ("layers", "kernels")]
    result["steps"] = [step | {"pass": step["pass"].replace("operators", "layers")} for step in steps]
    result["traces"]["layers"] = result["traces"].pop("operators")
    (tmp_path / RESULT).write_text(json.dumps(result | {"device": "cuda", "device_name": "Tesla T4", "printed": []}))
    return [tmp_path / name for name in result["traces"]["layers"]]


def test_layers_get_their_kernels_time(as_if_on_gpu, tmp_path):
    correlation = 0
    for path in as_if_on_gpu:
        trace = json.loads(path.read_text())
        for each in [event for event in trace["traceEvents"] if event["name"] == "aten::convolution"]:
            correlation += 1
            launch = traces.launch(each["ts"] + 0.5, correlation) | {"pid": each["pid"], "tid": each["tid"], "dur": 0.1}
            trace["traceEvents"] += [launch, traces.kernel("conv", each["ts"] + 30, 7, correlation)]
        path.write_text(json.dumps(trace))
    profile = layerprof.Profile(Opened.of(run._read(tmp_path, "net", Options())))
    layers, summary = profile.table(), profile.table("summary").row(0, named=True)
    assert layers["duration_us"].to_list() == [7 * (kind == "Conv2d") for kind in layers["type"]]
    assert (summary["layer_sum_us"], summary["busy_us"], summary["attributed_pct"]) == (21, 21, 100)
    assert profile.table("kernel-names")["calls"].to_list() == [9] and summary["bound"] is not None
    assert profile.table("findings")["finding"][0] == "host-bound"


def test_a_run_with_no_kernels_is_an_error(as_if_on_gpu, tmp_path):
    with pytest.raises(layerprof.InputError, match="No GPU kernel"):
        run._read(tmp_path, "net", Options())
