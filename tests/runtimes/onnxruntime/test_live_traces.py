"""Traces that a user would record with ONNX Runtime's profiler."""

import json

import numpy as np
import onnxruntime
import pytest
from traces import steps_that_count

import layerprof
from layerprof._runtimes.onnxruntime import profile as onnxruntime_reader
from layerprof._runtimes.shared.onnx import models as onnx_models


@pytest.fixture
def onnx_trace(tmp_path):
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
    session = onnxruntime.InferenceSession(onnx_models.demo(0), options)
    for _ in range(3):
        session.run(None, {"input": np.zeros((1, 3, 160, 160), np.float32)})
    return tmp_path / session.end_profiling()


def test_onnx_runtime(onnx_trace, monkeypatch):
    nodes = [event for event in json.loads(onnx_trace.read_text()) if event["cat"] == "Node"]
    profile = layerprof.load(onnx_trace)
    assert profile.table("summary").select("steps", "runtime").row(0) == (steps_that_count(profile), "onnxruntime")
    assert profile.table().height == len(nodes) / 3
    assert profile.table("operators")["self_us"].sum() == sum(event["dur"] for event in nodes)
    monkeypatch.setattr(onnxruntime_reader, "EVENT_CAP", len(nodes))
    assert "stopped recording" in layerprof.load(onnx_trace).warnings[0]
