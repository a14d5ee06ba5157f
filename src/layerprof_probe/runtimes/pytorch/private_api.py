"""PyTorch's private functions and classes that the probe uses. Written for PyTorch 2.6 to 2.13.

Private attributes of a module, such as `_modules`, are read where they are needed.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from types import FrameType
from typing import Any
from unittest import mock

import torch
from torch.utils import _python_dispatch

_frames = torch._C._dynamo.eval_frame
#: Gives something other than None while compiled code runs, between its graphs too.
compiler_callback = getattr(_frames, "get_eval_frame_callback", lambda: None)
#: Marks a span in the profiler's trace. The private one is several times cheaper than record_function.
span = getattr(torch._C._profiler, "_RecordFunctionFast", torch.profiler.record_function)
ExperimentalConfig = torch._C._profiler._ExperimentalConfig
Loss = torch.nn.modules.loss._Loss
DispatchMode: Any = _python_dispatch.TorchDispatchMode
#: The type of a plug-in's devices.
plug_in_device = torch._C._get_privateuse1_backend_name


def never_compile(function: Callable[..., Any]) -> None:
    """As `torch._dynamo.eval_frame.skip_code`, which takes seconds to import. PyTorch 2.7 replaced the first way."""
    if hasattr(_frames, "skip_code"):
        _frames.skip_code(function.__code__)
    else:
        strategy = _frames._FrameExecStrategy(_frames._FrameAction.SKIP, _frames._FrameAction.DEFAULT)
        _frames.set_code_exec_strategy(function.__code__, strategy)


def reset_compiler() -> Any:
    """Forgets all compiled code. Returns the compiler's counters, which start again from 0."""
    from torch._dynamo.utils import counters

    torch._dynamo.reset()
    counters.clear()
    return counters


def has_compiled() -> bool:
    """Whether torch.compile has been at work in this process."""
    utils = sys.modules.get("torch._dynamo.utils")
    return bool(utils and utils.counters["frames"]["total"])


def on_generated_module(action: Callable[[Any, Any, dict[str, list[str]]], None], cleanup: ExitStack) -> None:
    """Calls `action` with each module that Inductor generates, its graph, and the nodes that each kernel came from.

    Seen in PyTorch 2.13. Other versions may raise ImportError or AttributeError.
    """
    from torch._functorch import config as autograd_config
    from torch._inductor import config, debug
    from torch._inductor.graph import GraphLowering

    compile_to_module = GraphLowering.compile_to_module

    def followed(lowering: Any) -> Any:
        module = compile_to_module(lowering)
        with suppress(AttributeError, OSError):
            action(module, lowering.module.graph, debug._inductor_triton_kernel_to_post_grad_node_info)
        return module

    cleanup.enter_context(config.patch({"trace.provenance_tracking_level": 1, "fx_graph_cache": False}))
    cleanup.enter_context(autograd_config.patch(enable_autograd_cache=False))
    cleanup.enter_context(mock.patch.object(GraphLowering, "compile_to_module", followed))


def is_profiler_on() -> bool:
    return bool(torch.autograd._profiler_enabled())


def is_under_transform(own_mode: type) -> bool:
    """Whether another dispatch mode, or a transform such as vmap, is intercepting operators."""
    modes = _python_dispatch._get_current_dispatch_mode_stack()
    return not all(isinstance(mode, own_mode) for mode in modes) or torch._C._are_functorch_transforms_active()


def loader_workers(next_frame: FrameType) -> tuple[int, int]:
    """The processes of a DataLoader that has some, and the batches that they may have ready, from its `__next__`."""
    iterator = next_frame.f_locals.get("self")
    workers = int(getattr(iterator, "_num_workers", 1))
    return workers, workers * int(getattr(iterator, "_prefetch_factor", 2))


def native_log_level() -> ctypes.c_int:
    """The C++ library's variable. Where it cannot be found, one that has no effect."""
    try:
        return ctypes.c_int.in_dll(ctypes.CDLL(torch._C.__file__), "FLAGS_caffe2_log_level")
    except (OSError, ValueError):
        return ctypes.c_int()


def int8_matmul() -> Callable[[Any, Any], Any]:
    return torch._int_mm
