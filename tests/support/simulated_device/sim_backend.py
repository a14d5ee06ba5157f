"""The Python half of the device `sim`. PyTorch loads it as a plug-in, and it then is `torch.sim`.

SIM_KERNELS is JSON with the microseconds of operators' kernels. Others take 5. SIM_TRACER=0 leaves the tracer out, and
SIM_NEVER_WAITS=1 makes synchronising return at once, as a broken driver might.
"""

import ctypes
import json
import os
import sys
from pathlib import Path

import torch

#: Under autocast these run in the lower precision, and the second lot in float32.
LOWERED = ("linear", "addmm", "mm", "bmm", "matmul", "conv2d")
RAISED = ("layer_norm", "mse_loss", "nll_loss")

_library = ctypes.CDLL(str(Path(__file__).with_name("sim.so")))
#: A registration lasts as long as its object.
_registrations = []
waits = _library.waits


class Graph:
    """Captured operators compute at once, and a replay takes only their time."""

    def capture_begin(self):
        _library.begin_capture()

    def capture_end(self):
        _library.end_capture()

    def replay(self):
        _library.replay()


def is_available():
    return True


def device_count():
    return 2


def current_device():
    return torch.accelerator.current_device_index()


def get_device_name(device=None):
    return "Simulated"


def synchronize(device=None):
    torch.accelerator.synchronize(device)


def device(which):
    return torch.accelerator.device_index(getattr(which, "index", which))


def is_current_stream_capturing():
    return bool(_library.is_capturing())


def get_amp_supported_dtype():
    return [torch.float16, torch.bfloat16]


def get_rng_state(device=None):
    """It draws from the CPU's generator."""
    return torch.get_rng_state()


def set_rng_state(state, device=None):
    torch.set_rng_state(state)


def manual_seed(seed):
    """The CPU's generator is always seeded with it."""


manual_seed_all = manual_seed


def _is_in_bad_fork():
    return False


def _autocasting(name):
    def convert(value):
        dtype = torch.get_autocast_dtype("sim") if name in LOWERED else torch.float32
        return value.to(dtype) if torch.is_tensor(value) and value.is_floating_point() else value

    def kernel(*arguments, **keywords):
        with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastPrivateUse1)):
            return getattr(torch.ops.aten, name).default(*map(convert, arguments), **keywords)

    return kernel


def load():
    torch.utils.rename_privateuse1_backend("sim")
    _library.install(os.environ.get("SIM_TRACER") != "0")
    torch._register_device_module("sim", sys.modules[__name__])
    for operator, microseconds in json.loads(os.environ.get("SIM_KERNELS", "{}")).items():
        _library.plant(f"aten::{operator}".encode(), microseconds)
    if os.environ.get("SIM_NEVER_WAITS"):
        torch.accelerator.synchronize = lambda device=None: None

    everything, aten = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    _registrations.extend([everything, aten])
    everything.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for name in (*LOWERED, *RAISED):
        aten.impl(name, _autocasting(name), "AutocastPrivateUse1")
    # So that Module.to moves each weight in place, as it does for CUDA, and shared weights stay shared.
    for key in ("PrivateUse1", "AutogradPrivateUse1"):
        aten.impl("_has_compatible_shallow_copy_type", lambda first, second: True, key)
