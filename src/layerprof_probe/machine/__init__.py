"""Facts about the machine. No environment variable is recorded but the thread and device ones."""

from __future__ import annotations

import importlib
import importlib.util
import os
import platform
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from ..protocol.messages import Machine

VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
)
FAST_TYPES = {
    "bfloat16": ("avx512_bf16", "amx_bf16", "bf16"),
    "float16": ("amx_fp16", "asimdhp"),
    "int8": ("avx512_vnni", "avx_vnni", "amx_int8", "asimddp"),
}
#: As macOS's sysctl names them, on Apple's processors.
MAC_FAST_TYPES = {
    "hw.optional.arm.FEAT_BF16": "bfloat16",
    "hw.optional.arm.FEAT_FP16": "float16",
    "hw.optional.arm.FEAT_DotProd": "int8",
}


def cores() -> int:
    return _within_quota(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


def _within_quota(count: int) -> int:
    """A container may see all of the machine's cores, and have the time of only a few. With no quota it reads "max"."""
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(count, max(1, round(quota / period)))
    return count


def physical_cores() -> int | None:
    """On Linux, of those that this process may use. Elsewhere it takes psutil, which the model's Python may lack."""
    if not hasattr(os, "sched_getaffinity"):
        return (
            importlib.import_module("psutil").cpu_count(logical=False) if importlib.util.find_spec("psutil") else None
        )
    allowed = os.sched_getaffinity(0)
    files = [Path(f"/sys/devices/system/cpu/cpu{number}/topology/thread_siblings_list") for number in allowed]
    return _within_quota(len({file.read_text() for file in files if file.exists()})) or None


def processor() -> str:
    info = Path("/proc/cpuinfo")
    for line in info.read_text().splitlines() if info.exists() else ():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def fast_types() -> list[str] | None:
    """The small types whose matmuls this CPU has instructions for. None where the system does not say."""
    if platform.system() == "Darwin":
        listed = subprocess.run(["/usr/sbin/sysctl", "-i", *MAC_FAST_TYPES], capture_output=True, text=True).stdout
        return [dtype for name, dtype in MAC_FAST_TYPES.items() if f"{name}: 1" in listed] if listed.strip() else None
    if not (known := features()):
        return None
    return [dtype for dtype, flags in FAST_TYPES.items() if known.intersection(flags)]


def features() -> set[str]:
    """The words of Linux's description of the processor. Elsewhere there are none."""
    info = Path("/proc/cpuinfo")
    return set(info.read_text().split()) if platform.system() == "Linux" and info.exists() else set()


def hardware() -> list[str]:
    """The processor's features and caches, and the GPUs. Virtual machines give many processors one name."""
    files = [Path("/proc/cpuinfo"), *Path("/proc/driver/nvidia/gpus").glob("*/information")]
    lines = [line for file in files if file.exists() for line in file.read_text().splitlines()]
    return sorted({line for line in lines if line.startswith(("model", "flags", "Features", "cache size", "Model"))})


def peak_memory_bytes() -> int | None:
    """Of this process."""
    if sys.platform == "win32":
        return None
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def describe() -> Machine:
    return Machine(
        processor=processor(),
        cores=cores(),
        fast_types=fast_types(),
        system=f"{platform.system()} {platform.release()} {platform.machine()}",
        python=platform.python_version(),
        variables={name: os.environ[name] for name in VARIABLES if name in os.environ},
    )


def core_wait_ns() -> int | None:
    """How long this thread has been ready to run, with no core to run on. Only Linux tells."""
    # This is read twice in each step, and Python's own files take four times as long.
    try:
        file = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
    except OSError:
        return None
    try:
        return int(os.read(file, 100).split()[1])
    finally:
        os.close(file)


def page_faults() -> int:
    """The process's so far, on Linux."""
    if sys.platform != "linux":
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def thread_time_ns(native_id: int) -> int | None:
    """How long one of this process's threads has run. Only Linux tells, safely, of a thread that may have ended."""
    if sys.platform != "linux" or not native_id:
        return None
    try:
        # The kernel's number for that thread's clock, as pthread_getcpuclockid makes it.
        return time.clock_gettime_ns(~native_id << 3 | 6)
    except OSError:
        return None


def family_memory_bytes() -> int | None:
    """This process's peak and, on Linux, what its children now hold that is not shared with it."""
    own = peak_memory_bytes()
    children = [number for file in Path("/proc/self/task").glob("*/children") for number in file.read_text().split()]
    return own and own + sum(_kibibytes(f"/proc/{each}/smaps_rollup", "Private_Dirty") or 0 for each in children)


def resident_bytes() -> int | None:
    """Without mapped files, which the system can drop. Only Linux tells."""
    return _kibibytes("/proc/self/status", "RssAnon")


def free_memory_bytes() -> int | None:
    """Only Linux tells. A container's limit does not show in the system's figure, and reads "max" if there is none."""
    free = _kibibytes("/proc/meminfo", "MemAvailable")
    with suppress(OSError, ValueError, IndexError):
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
        used = int(re.findall(r"(?m)^anon (\d+)", Path("/sys/fs/cgroup/memory.stat").read_text())[0])
        return min(free or limit, limit - used)
    return free


def _kibibytes(file: str, name: str) -> int | None:
    """In bytes."""
    with suppress(OSError, IndexError):
        return 1024 * int(re.findall(rf"(?m)^{name}:\s+(\d+)", Path(file).read_text())[0])
    return None
