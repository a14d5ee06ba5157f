"""Notes and warnings about JAX models."""

from __future__ import annotations

from ...protocol.notes import note, warning


@note
def module_has_no_variables() -> str:
    return "The module came with no variables, so its weights are random."


@warning
def not_jitted(why: str) -> str:
    return (
        f"The function ran as it is, and not under jax.jit, because {why}. Only its jitted parts have paths and a "
        "backward phase, and its Python is framework time."
    )


@note
def function_was_jitted(has_modules: bool, unjitted_ns: int | None = None) -> str:
    jit = "nnx.jit, whose own Python is framework time" if has_modules else "jax.jit"
    text = f"The function was not jitted, so it was compiled with {jit}."
    if unjitted_ns is None:
        return text
    return f"{text} Without that, a call took {unjitted_ns / 1e9:.1f} s."


@note
def command_buffers_are_off() -> str:
    return (
        "XLA's command buffers were switched off, so that each kernel names its instruction. A step of many small "
        "kernels may be quicker with them."
    )
