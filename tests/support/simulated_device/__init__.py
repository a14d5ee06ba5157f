"""A simulated accelerator for PyTorch, named `sim`, with two devices and kernels of planted lengths.

It computes at once on the CPU, so results are the CPU's. Only time is simulated: a launch returns straight away, and
whatever waits for the device sleeps until its queue would be empty. What it does on a capture, or to a kernel that is
unfinished when the profiler stops, follows CUDA's documentation, and proves nothing about CUDA itself.

It becomes a process's one accelerator, so it is used only in child processes, through `environment`.
"""

import functools
import hashlib
import importlib.metadata
import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

SOURCES = Path(__file__).parent
BUILDS = SOURCES.parents[2] / "build/simulated_device"
#: The tracer's registry came in this version, and the device's interfaces change from one to the next.
TORCH_VERSION = "2.13"


def why_unavailable():
    if sys.platform != "linux" or not shutil.which("g++"):
        return "the simulated device is built with g++ on Linux"
    if not importlib.metadata.version("torch").startswith(f"{TORCH_VERSION}."):
        return f"the simulated device is written for PyTorch {TORCH_VERSION}"
    return None


def environment(kernels_us, has_tracer=True):
    """The variables with which `import torch` finds it. `kernels_us` is by operator, such as addmm."""
    return {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(_installed()), os.environ.get("PYTHONPATH")])),
        "SIM_KERNELS": json.dumps(kernels_us),
        "SIM_TRACER": str(int(has_tracer)),
        "OMP_NUM_THREADS": "1",
    }


@functools.cache
def _installed():
    """A folder in which it is installed as a package would be. It is built once for each state of its sources."""
    sources = [*sorted(SOURCES.glob("*.h")), SOURCES / "library.cpp", SOURCES / "sim_backend.py"]
    content = b"".join([importlib.metadata.version("torch").encode(), *(file.read_bytes() for file in sources)])
    folder = BUILDS / hashlib.sha256(content).hexdigest()[:16]
    metadata = folder / "sim_backend-0.dist-info"
    metadata.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if not (metadata / "entry_points.txt").exists():
            _compile(folder / "sim.so")
            shutil.copy(SOURCES / "sim_backend.py", folder)
            (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: sim_backend\nVersion: 0\n")
            (metadata / "entry_points.txt").write_text("[torch.backends]\nsim = sim_backend:load\n")
    return folder


def _compile(library):
    torch = Path(importlib.util.find_spec("torch").origin).parent
    options = ["-std=c++20", "-O0", "-shared", "-fPIC", "-DUSE_KINETO", "-DFMT_HEADER_ONLY"]
    headers = ["-isystem", torch / "include", "-isystem", torch / "include/kineto"]
    libraries = ["-L", torch / "lib", "-lc10", "-ltorch_cpu"]
    subprocess.run(["g++", *options, *headers, SOURCES / "library.cpp", "-o", library, *libraries], check=True)
