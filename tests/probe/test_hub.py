import pytest

from layerprof_probe.loading import hub
from layerprof_probe.protocol.errors import Refusal


@pytest.mark.parametrize(
    ("model", "parts"),
    [
        ("hf:org/name", ("org/name", "", None)),
        ("hf:gpt2@v1.0", ("gpt2", "", "v1.0")),
        ("hf:org/name@refs/pr/3", ("org/name", "", "refs/pr/3")),
        ("hf:org/name@main/onnx/model.onnx", ("org/name", "onnx/model.onnx", "main")),
        ("hf:org/name@refs/pr/3/model.onnx", ("org/name", "model.onnx", "refs/pr/3")),
        ("hf:org/name/onnx/model.onnx@ab12", ("org/name", "onnx/model.onnx", "ab12")),
    ],
)
def test_a_revision_follows_the_name_or_the_path(model, parts):
    assert hub.parse(model) == hub.Address(*parts)


def test_an_empty_revision_is_refused():
    with pytest.raises(Refusal, match="nothing after its @"):
        hub.parse("hf:org/name@")
