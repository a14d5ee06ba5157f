import json

import polars as pl
import pytest

import layerprof


def span(name, start, duration, **tags):
    listed = [{"key": key, "value": value} for key, value in tags.items()]
    return {"traceID": "1", "operationName": name, "startTime": start, "duration": duration, "tags": listed}


@pytest.mark.parametrize("error", [0, -80, 80])
def test_layers_on_another_clock_keep_their_own_kernels(tmp_path, error):
    spans = [span("predict", 0, 1, framework_name="MXNet")]
    for number, name in enumerate(["Convolution", "Activation", "Pooling"], 1):
        start = 100 * number
        spans += [
            span(name, start + error, 95, trace_level="FRAMEWORK_TRACE"),
            span("launch_kernel", start + 10, 2, correlation_id=number),
            span("gpu_kernel", start + 15, number, correlation_id=number, stream_id=1),
            span(
                "stream_synchronize", start + 13, 80, correlation_id=10 + number, function_name="cudaStreamSynchronize"
            ),
        ]
    (tmp_path / "t.json").write_text(json.dumps({"data": [{"spans": spans}]}))
    profile = layerprof.load(tmp_path / "t.json")
    layers = profile.table("layers").select("name", "device_us", "host_us").rows()
    assert layers == [("Convolution", 1, 95), ("Activation", 2, 95), ("Pooling", 3, 95)]
    assert any("clock" in note.text for note in profile._recording.manifest.notes) == bool(error)


def test_alexnets_kernels_are_in_the_layers_that_they_are_named_for(shared):
    kernels = layerprof.load(shared / "traces/xsp/mxnet-alexnet-jaeger.json.gz").table("kernels")
    for word, layer in (("activation_fw", "Activation"), ("pooling_fw", "Pooling"), ("convolve", "Convolution")):
        assert set(kernels.filter(pl.col("name").str.contains(word))["layer"]) == {layer}
