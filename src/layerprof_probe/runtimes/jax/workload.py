"""A JAX function. One step is one call, and the wait for its result."""

from __future__ import annotations

import os
from typing import Any

import jax

from ... import machine
from ...inputs import described, shared_inputs
from ...protocol.errors import Refusal
from ...protocol.messages import Compilation, Facts, Request
from ..base import Arrays, Context, Live, Recorder, Workload
from ..shared import output_values
from . import FLAGS_VARIABLE, NO_COMMAND_BUFFERS, THREAD_VARIABLES, call, flax_modules, forms
from .notes import command_buffers_are_off
from .recorder import TraceRecorder

COMPILED_EVENT = "/jax/core/compile/backend_compile_duration"


class FunctionWorkload(Workload):
    has_values = True

    def __init__(self, context: Context, live: Live) -> None:
        self._context = context
        self._request, self._notes, self._live = context.request, context.notes, live
        self._threads = threads_in_use(self._request.threads)
        self._asked_device = _device(self._request)
        if self._asked_device:
            context.cleanup.enter_context(jax.default_device(self._asked_device))
        self._compiles = self.recompiles = 0
        jax.monitoring.register_event_duration_secs_listener(self._count_compiles)
        context.cleanup.callback(jax.monitoring.unregister_event_duration_listener, self._count_compiles)

        self._own = call.of(live, context)
        own_inputs = call.on_host(self._own.inputs())
        if self._request.shared:
            self.start(self.fitted(shared_inputs.read(self._request.shared)))
        elif self._request.inputs and live.inputs is not None:
            described.overridden(own_inputs, self._request, self.start, sized=live.batch is not None)
        else:
            if live.batch is None:
                described.check_batch(own_inputs, self._request)
            self.start({})
        if self._form.note:
            context.notes.append(self._form.note)
        self.has_native_form = self._form.plain is not None

    def start(self, given: Arrays) -> None:
        """Compiles the function for these inputs, in place of its own."""
        self._example, self._is_started = given, True
        self.call = self._own.with_inputs(given) if given else self._own
        compiles = self._compiles
        with flax_modules.scoped_modules(getattr(self._live.model, "__name__", "__call__")):
            self._form = forms.started(self.call, self._asked_device)
        self._program = self._form.program
        # A function that the user has already run is not compiled again.
        self._compile_ns = self._form.first_ns if self._compiles > compiles else None
        self.device = self._form.device or self._asked_device or jax.devices()[0]

    def fitted(self, example: Arrays) -> Arrays:
        """Another model's inputs as this one's. The function is compiled again for other sizes, so any will do."""
        own = call.on_host(self._own.inputs())
        slots = [described.Slot(name, [None] * array.ndim, array.dtype.name) for name, array in own.items()]
        return shared_inputs.for_graph(example, slots, self._request.batch, self._notes)

    def prepare_step(self) -> None:
        if not self._is_started:
            self.start(self._example)
        self._program.replace_donated()
        if self._form.plain:
            self._form.plain.replace_donated()

    def step(self) -> None:
        compiles = self._compiles
        self._program.run()
        self.recompiles += self._compiles - compiles

    def native_step(self) -> None:
        assert self._form.plain
        self._form.plain.run()

    def recorder(self) -> Recorder:
        return TraceRecorder(self._context, self)

    def inputs(self) -> Arrays:
        return call.on_host(self.call.inputs())

    def use(self, example: Arrays) -> None:
        self._example = self.fitted(example)
        self._is_started = False

    def outputs(self) -> Arrays:
        result = self._program.run_on(self._own.with_inputs(self._example))
        return output_values.read({"output": result}, _readable)

    def facts(self) -> Facts:
        on_cpu, compile_ns = self.device.platform == "cpu", self._compile_ns
        flags = [each for each in os.environ.get(FLAGS_VARIABLE, "").split() if each.startswith(NO_COMMAND_BUFFERS)]
        if self.device.platform == "gpu" and flags[-1:] == [NO_COMMAND_BUFFERS]:
            self._notes.append(command_buffers_are_off())
        return Facts(
            jax.__version__,
            device=device_kind(self.device),
            device_name=None if on_cpu else self.device.device_kind,
            threads=self._threads,
            batch_size=self._live.batch or self._request.batch or self._evident_batch(),
            inputs=described.describe(self.call.inputs()),
            native_form="no jax.jit" if self.has_native_form else None,
            compilation=None if compile_ns is None else Compilation(compile_ns, recompiles=self.recompiles),
        )

    def _evident_batch(self) -> int | None:
        """A weight may be an argument of its own too, so the inputs must agree on their first axis."""
        sizes = {array.shape[0] for array in self.call.inputs().values() if array.ndim > 1}
        return sizes.pop() if len(sizes) == 1 else None

    def _count_compiles(self, event: str, seconds: float, **details: Any) -> None:
        self._compiles += event == COMPILED_EVENT


def _readable(value: Any) -> Any:
    """Random keys and NNX objects are state, and no outputs."""
    is_key = call.is_array(value) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
    if is_key or flax_modules.is_stateful(value):
        return None
    return value.todense() if hasattr(value, "todense") else value


def threads_in_use(asked: int | None) -> int:
    """A child process has the request's in its environment. The user's own process has fixed them already."""
    settings = (os.environ.get(name, "") for name in THREAD_VARIABLES)
    threads = next((int(each) for each in settings if each.isdecimal() and int(each)), machine.cores())
    if asked not in (None, threads):
        raise Refusal(
            f"JAX fixes its threads when it starts, and has {threads} in this process, not {asked}. Set "
            f"{THREAD_VARIABLES[0]}={asked} before Python starts, or profile a FILE.py:FUNCTION."
        )
    return threads


def _device(request: Request) -> Any | None:
    if request.device is None:
        return None
    try:
        return jax.local_devices(backend=request.device_type)[request.device_index]
    except (RuntimeError, IndexError):
        present = ", ".join(f"{device_kind(device)}:{number}" for number, device in enumerate(jax.local_devices()))
        remedy = "add cpu to JAX_PLATFORMS" if request.device == "cpu" else "check its plug-in, such as jax[cuda12]"
        raise Refusal(
            f"JAX finds no device {request.device}. It finds: {present.replace('cpu:0', 'cpu')}. Use one of those, or "
            f"{remedy}."
        ) from None


def device_kind(device: Any) -> str:
    if device.platform != "gpu":
        return device.platform
    return "rocm" if "rocm" in device.client.platform_version.lower() else "cuda"
