"""What an environment has for running models."""

import json
import shutil
import subprocess
from dataclasses import dataclass

from layerprof_probe.request import REMEDIES

from .._model.errors import InputError
from .child import interpreter

#: For each runtime: the package to import, and the names that it is distributed under.
RUNTIMES = {
    "PyTorch": ("torch", ["torch"]),
    "Hugging Face": ("transformers", ["transformers"]),
    "ONNX Runtime": ("onnxruntime", ["onnxruntime", "onnxruntime-gpu"]),
    "TensorFlow": ("tensorflow", ["tensorflow", "tensorflow-cpu", "tensorflow-macos", "tf-nightly"]),
    "MXNet": ("mxnet", ["mxnet", "mxnet-cu112", "mxnet-cu117", "mxnet-mkl"]),
}
# Versions come from metadata, since importing every framework would take half a minute.
_SURVEY = """
import importlib.metadata as m, json, platform
found = {(d.metadata["Name"] or "").lower().replace("_", "-"): d.version for d in m.distributions()}
print(json.dumps([platform.python_version(), found]))
"""


@dataclass(frozen=True)
class Survey:
    python: str
    #: Each runtime's distribution and version, or how to add it.
    found: dict[str, str]
    missing: dict[str, str]
    gpus: list[str]


def survey(python: str | None) -> Survey:
    path = interpreter(python)
    try:
        version, installed = json.loads(subprocess.run([path, "-c", _SURVEY], capture_output=True, check=True).stdout)
    except (OSError, ValueError, subprocess.CalledProcessError):
        raise InputError(f"{path} did not answer as Python 3.9 or later would. Check --python.") from None
    found, missing = {}, {}
    for runtime, (package, names) in RUNTIMES.items():
        if have := [f"{name} {installed[name]}" for name in names if name in installed]:
            found[runtime] = ", ".join(have)
        else:
            missing[runtime] = REMEDIES[package]
    return Survey(f"{version} at {path}", found, missing, _gpus())


def _gpus() -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    asked = subprocess.run(
        ["nvidia-smi", "--query-gpu=name,memory.total", "--format=csv,noheader"], capture_output=True
    )
    return [] if asked.returncode else asked.stdout.decode(errors="replace").splitlines()
