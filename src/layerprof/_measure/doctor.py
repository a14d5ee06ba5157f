"""What an environment has for running models."""

import json
import shutil
import subprocess
from dataclasses import dataclass

from layerprof_probe.runtimes import specs

from .._model.errors import InputError
from .interpreters import interpreter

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
    for package in (package for spec in specs() for package in spec.packages):
        if package.title is None:
            continue
        if have := [f"{name} {installed[name]}" for name in package.distributions if name in installed]:
            found[package.title] = ", ".join(have)
        else:
            missing[package.title] = package.install
    return Survey(f"{version} at {path}", found, missing, _gpus())


def _gpus() -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    asked = subprocess.run(
        ["nvidia-smi", "--query-gpu=name,memory.total", "--format=csv,noheader"], capture_output=True
    )
    return [] if asked.returncode else asked.stdout.decode(errors="replace").splitlines()
