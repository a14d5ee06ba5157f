"""The kinds of note that the probe makes and layerprof acts on."""

from __future__ import annotations

from .notes import note, warning


@warning
def options_ignored(runtime: str, flags: list[str]) -> str:
    return f"{runtime} ignored {', '.join(flags)}. For one side only, use --with."


@note
def input_matched(given: str, taken_as: str) -> str:
    return f"The input {given} went to {taken_as}, by order and shape."


@note
def input_left_out(given: str) -> str:
    return f"There is no input for {given}, so it was left out."


@warning
def model_not_seen() -> str:
    return (
        "No model's call was seen, since the forward pass uses no module. It counts as your code, and its FLOPs are "
        "left out. For its layers, make it a module."
    )


@note
def chat_template_applied() -> str:
    return "The text is given as a user's message, through the tokenizer's chat template."


@note
def calls_return_early(runtime: str) -> str:
    return (
        f"{runtime} returns before it has finished. A step is the time between finished results. Data and your code "
        "are the time in which nothing else ran, and host_us in the ranges table has all of theirs."
    )
