import json

import pytest

import layerprof


@pytest.mark.parametrize(
    ("provider", "device", "warns"),
    [
        ("DmlExecutionProvider", "directml", True),
        ("CUDAExecutionProvider", "cuda", True),
        ("CPUExecutionProvider", "cpu", False),
    ],
)
def test_a_profile_with_no_kernels_has_its_providers_device(tmp_path, provider, device, warns):
    common = {"ph": "X", "pid": 1, "tid": 1, "ts": 100}
    events = [
        {
            **common,
            "cat": "Node",
            "name": "conv_kernel_time",
            "dur": 30,
            "args": {"op_name": "Conv", "provider": provider},
        },
        {**common, "cat": "Session", "name": "model_run", "dur": 33},
    ]
    (tmp_path / "t.json").write_text(json.dumps(events))
    profile = layerprof.load(tmp_path / "t.json")
    assert profile.table("summary")["device"].item() == device
    assert any("of launching" in warning for warning in profile.warnings) == warns
