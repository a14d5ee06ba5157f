"""PyTorch's private functions and classes that the probe uses. Written for PyTorch 2.6 to 2.13.

Private attributes of a module, such as `_modules`, are read where they are needed.
"""

from __future__ import annotations

import ctypes
import re
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from types import FunctionType
from typing import Any
from unittest import mock

import torch
from torch.utils import _python_dispatch
from torch.utils.data import _utils as _loader

from ...loading.frames import frames_from

_frames = torch._C._dynamo.eval_frame
#: Gives something other than None while compiled code runs, between its graphs too.
compiler_callback = getattr(_frames, "get_eval_frame_callback", lambda: None)
#: Marks a span in the profiler's trace. The private one is several times cheaper than record_function.
span = getattr(torch._C._profiler, "_RecordFunctionFast", torch.profiler.record_function)
ExperimentalConfig = torch._C._profiler._ExperimentalConfig
#: The module that holds the function which a DataLoader's worker runs, and that function's name.
WORKER_LOOP = (_loader.worker, "_worker_loop")
#: The function of `torch.utils.checkpoint` that both of its forms call, and that no compiler knows by its identity.
CALLED_BY_CHECKPOINT = "_infer_device_type"
_compile = torch.compile
#: Begins the attributes of a node that give its saved tensors without unpacking them, which may recompute or raise.
SAVED_AS_IT_IS = "_raw_saved_"
#: The functions that are on the stack in a module's call, and in a backward pass.
MODULE_CALL, BACKWARD_CALL = "_call_impl", "_engine_run_backward"
#: Native code keeps a range open for the length of each, and may call the user's code meanwhile.
CALL_OPERATORS = (torch.autograd.Function.apply, torch._ops.OpOverload.__call__, torch._ops.OpOverloadPacket.__call__)
#: Within it, a subclass of tensors or a mode sees none of our questions.
unseen_by_subclasses = torch._C.DisableTorchFunction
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


def is_autograd_thread() -> bool:
    """Whether this is one of PyTorch's own, in which it runs a device's part of another thread's backward pass."""
    if torch._C._current_graph_task_id() == -1:
        return False
    return all(frame.f_code.co_name != BACKWARD_CALL for frame in frames_from(sys._getframe(1)))


def end_range(range_: Any) -> None:
    """Of a `record_function`. To end it again does nothing."""
    with torch._C.DisableTorchFunctionSubclass():
        torch.ops.profiler._record_function_exit._RecordFunction(range_.record)


def reset_compiler() -> None:
    """Forgets all compiled code. The compiler's counters start again from 0."""
    compiler_counters().clear()
    torch._dynamo.reset()


def compiler_counters() -> Any:
    from torch._dynamo.utils import counters

    return counters


def uncompiled(function: Callable[..., Any], *args: Any) -> Any:
    """Calls it from within compiled code, where every Python function would otherwise be compiled."""
    before = _frames.set_eval_frame(None)
    try:
        return function(*args)
    finally:
        _frames.set_eval_frame(before)


never_compile(uncompiled)


def on_compilation(begin: Callable[[], None], end: Callable[[], None], cleanup: ExitStack) -> None:
    """Later versions give the callbacks an argument. `torch._dynamo.reset()` drops them."""
    from torch._dynamo.callback import callback_handler as handler

    def register(action: Callable[[], None], callbacks: list[Any]) -> None:
        def callback(*args: Any) -> None:
            uncompiled(action)

        never_compile(callback)
        callbacks.append(callback)
        cleanup.callback(lambda: callbacks.remove(callback) if callback in callbacks else None)

    register(begin, handler.start_callbacks)
    register(end, handler.end_callbacks)


def without_global_hooks(kind: Any) -> Any:
    """A subclass of a module's class, whose calls fire none of the hooks that the user has set for all modules."""
    call = torch.nn.Module._call_impl
    names = call.__globals__ | {name: {} for name in call.__globals__ if re.match(r"_global_\w*hooks", name)}
    return type(kind.__name__, (kind,), {"_call_impl": FunctionType(call.__code__, names, closure=call.__closure__)})


def has_hooks(module: Any) -> bool:
    everyone = torch.nn.modules.module
    own = module._forward_hooks or module._forward_pre_hooks
    return bool(own or everyone._global_forward_hooks or everyone._global_forward_pre_hooks)


def fetchers() -> list[type]:
    """The classes whose `fetch` makes a batch."""
    return [_loader.fetch._MapDatasetFetcher, _loader.fetch._IterableDatasetFetcher]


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


def loader_workers(iterator: Any) -> tuple[int, int, int]:
    """Of a DataLoader's iterator: its processes, the batches that they may have ready, and its dataset's id."""
    workers = int(getattr(iterator, "_num_workers", 1))
    return workers, workers * (getattr(iterator, "_prefetch_factor", 0) or 2), id(getattr(iterator, "_dataset", None))


def sequence_number(node: Any) -> int:
    return int(node._sequence_nr())


def next_sequence_number() -> int:
    return int(torch.autograd._get_sequence_nr())


def storage_key(storage: Any) -> int:
    return int(storage._cdata)


def global_hooks() -> list[Any]:
    return [value for name, value in vars(torch.nn.modules.module).items() if re.fullmatch(r"_global_\w*hooks", name)]


def autocast_type(block: Any) -> str | None:
    """None for a block that switches autocast off."""
    return str(block.fast_dtype).removeprefix("torch.") if block._enabled else None


def change_autocast(block: Any, dtype: Any) -> None:
    """None switches it off."""
    if dtype is None:
        block._enabled = False
    else:
        block.fast_dtype = dtype


def compile_in_place(module: Any) -> None:
    """As `module.compile()`, without the recording's own patch of the compiler."""
    module._compiled_call_impl = _compile(module._call_impl)


def with_eager_random_numbers() -> Any:
    from torch._inductor import config

    return config.patch(fallback_random=True)


def native_log_level() -> ctypes.c_int:
    """The C++ library's variable. Where it cannot be found, one that has no effect."""
    try:
        return ctypes.c_int.in_dll(ctypes.CDLL(torch._C.__file__), "FLAGS_caffe2_log_level")
    except (OSError, ValueError):
        return ctypes.c_int()


def int8_matmul() -> Callable[[Any, Any], Any]:
    return torch._int_mm
