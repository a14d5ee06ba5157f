"""The form in which a function is profiled. Outside jax.jit, operations have no paths, so a plain one is jitted."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any

import jax

from ...protocol.errors import first_line, out_of_memory
from .call import Call
from .program import Program, arrays_in

#: A plain function that is slower than this is timed only once.
SLOW_NS = 0.5e9


@dataclass(frozen=True)
class Form:
    program: Program
    #: Of the first run, which compiles.
    first_ns: int
    #: Where its results are. None if it has none.
    device: Any | None
    #: The function as it came, where the program is another form of it.
    plain: Program | None = None
    note: str | None = None
    warning: str | None = None


def started(call: Call, device: Any | None) -> Form:
    given = Program(call, device)
    began = time.perf_counter_ns()
    result_device = _device_of(given.start())
    first_ns = time.perf_counter_ns() - began
    if given.is_jitted:
        return Form(given, first_ns, result_device)

    # The first run fills caches, so only a second shows what the function itself keeps.
    given.replace_donated()
    before, began = jax.live_arrays(), time.perf_counter_ns()
    given.run()
    plain_ns = time.perf_counter_ns() - began
    # Tracing it would put tracers in the place of the user's state.
    if given.keeps_arrays(before):
        return Form(given, first_ns, result_device, warning=_not_jitted("it keeps arrays from one call to the next"))
    if result_device is None and not given.has_modules:
        return Form(given, first_ns, result_device, warning=_not_jitted("it returns no array"))

    jitted, began = Program(call, device), time.perf_counter_ns()
    try:
        jitted.start_jitted()
    except Exception as error:
        if out_of_memory(error):
            raise
        why = f"tracing it raises {type(error).__name__} ({first_line(error)})"
        return Form(given, first_ns, result_device, warning=_not_jitted(why))
    compile_ns = time.perf_counter_ns() - began
    jit = "nnx.jit, whose own Python is framework time" if given.has_modules else "jax.jit"
    note = f"The function was not jitted, so it was compiled with {jit}."
    if plain_ns > SLOW_NS:
        return Form(jitted, compile_ns, result_device, note=f"{note} Without that, a call took {plain_ns / 1e9:.1f} s.")
    return Form(jitted, compile_ns, result_device, given, note)


def _device_of(result: Any) -> Any | None:
    return next((device for array in arrays_in(result) for device in array.devices()), None)


def _not_jitted(why: str) -> str:
    return (
        f"The function ran as it is, and not under jax.jit, because {why}. Only its jitted parts have paths and a "
        "backward phase, and its Python is framework time."
    )
