"""What is unknown about a machine is never read as "none"."""

import platform
import subprocess

import pytest

from layerprof._model.manifest import Manifest
from layerprof._runtimes.onnxruntime.tuning import may_overflow
from layerprof_probe import machine
from layerprof_probe.protocol.messages import Machine

APPLE = "hw.optional.arm.FEAT_BF16: 0\nhw.optional.arm.FEAT_FP16: 1\nhw.optional.arm.FEAT_DotProd: 1\n"


@pytest.mark.parametrize(
    ("system", "printed", "expected"),
    [("Darwin", APPLE, ["float16", "int8"]), ("Darwin", "", None), ("Windows", "", None)],
)
def test_fast_types_off_linux(system, printed, expected, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(subprocess, "run", lambda command, **options: subprocess.CompletedProcess(command, 0, printed))
    assert machine.fast_types() == expected


@pytest.mark.parametrize(("fast_types", "overflows"), [(None, False), ([], True), (["int8"], False)])
def test_only_a_cpu_that_is_known_to_lack_vnni_is_said_to(fast_types, overflows):
    manifest = Manifest(origin="run", device="cpu", machine=Machine("x", 4, fast_types, "Windows 11 AMD64", "3.11"))
    assert may_overflow(manifest) is overflows
