import pytest

from layerprof._model.manifest import Manifest
from layerprof._runtimes.onnxruntime.advice import requantising
from layerprof_probe.protocol.messages import Machine


@pytest.mark.parametrize(
    ("system", "fast", "can_overflow"),
    [("Linux x86_64", "", True), ("Linux x86_64", "bfloat16 int8", False), ("Linux aarch64", "", False)],
)
def test_only_x86_without_vnni_is_told_to_reduce_the_range(system, fast, can_overflow):
    manifest = Manifest(origin="run", model="m", device="cpu", machine=Machine("cpu", 2, fast.split(), system, "3"))
    assert ("reduce_range" in requantising(manifest)) == can_overflow
