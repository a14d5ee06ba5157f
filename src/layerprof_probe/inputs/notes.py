"""Notes on the inputs that were made for a model."""

from __future__ import annotations

from ..protocol.notes import note


@note
def dynamic_axes_set(axes: list[str], sizes: list[int]) -> str:
    listed = ", ".join(f"{axis} = {size}" for axis, size in zip(axes, sizes))
    return f"Dynamic axes were set to {listed}. --input, --batch and --sequence-length change them."


@note
def setting_inputs_set(inputs: list[str], values: list[object]) -> str:
    listed = ", ".join(f"{name} = {value}" for name, value in zip(inputs, values))
    return f"Lengths and settings were given values: {listed}. --input NAME=FILE.npy changes them."


@note
def integer_inputs_are_random(bound: int) -> str:
    return f"Integer inputs are random below {bound}; masks are all on and token types 0."


@note
def example_processed(example: str, detail: str, inputs: list[str], batch: int) -> str:
    copies = f", repeated for a batch of {batch}" if batch > 1 else ""
    return f"The example {example} ({detail}) gave {', '.join(inputs)}, through the model's processor{copies}."
