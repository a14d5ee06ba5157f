"""The form in which a function is profiled. Outside jax.jit, operations have no paths, so a plain one is jitted."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any

import jax

from ...protocol.errors import first_line, out_of_memory
from ...protocol.notes import Note
from .call import Call
from .notes import function_was_jitted, not_jitted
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
    note: Note | None = None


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
        return Form(given, first_ns, result_device, note=not_jitted("it keeps arrays from one call to the next"))
    if result_device is None and not given.has_modules:
        return Form(given, first_ns, result_device, note=not_jitted("it returns no array"))

    jitted, began = Program(call, device), time.perf_counter_ns()
    try:
        jitted.start_jitted()
    except Exception as error:
        if out_of_memory(error):
            raise
        why = f"tracing it raises {type(error).__name__} ({first_line(error)})"
        return Form(given, first_ns, result_device, note=not_jitted(why))
    compile_ns = time.perf_counter_ns() - began
    if plain_ns > SLOW_NS:
        return Form(jitted, compile_ns, result_device, note=function_was_jitted(given.has_modules, plain_ns))
    return Form(jitted, compile_ns, result_device, given, function_was_jitted(given.has_modules))


def _device_of(result: Any) -> Any | None:
    return next((device for array in arrays_in(result) for device in array.devices()), None)
