"""Notes and warnings about OpenVINO models."""

from __future__ import annotations

from ...protocol.notes import note, warning


@warning
def reduced_precision_chosen(dtype: str) -> str:
    return (
        f"OpenVINO chose to compute in {dtype}, which this CPU has units for. That changes both times and "
        "outputs. For full precision, use --dtype float32."
    )


@note
def model_reshaped(sizes: str) -> str:
    return f"The model has fixed sizes, so OpenVINO reshaped it to {sizes}."


@note
def state_is_reset() -> str:
    return "The model keeps a state, which is reset before each step."


@warning
def output_shapes_changed() -> str:
    return (
        "The outputs' shapes changed from step to step. Times are of all the steps, but OpenVINO gives shapes "
        "only for the last, so FLOPs and the roofline may not match them."
    )
