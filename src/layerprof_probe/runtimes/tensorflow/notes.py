"""Notes and warnings about TensorFlow models."""

from __future__ import annotations

from ...protocol.notes import note


@note
def signature_chosen(names: list[str], name: str) -> str:
    return f"Of the signatures {', '.join(names)}, this ran {name}."


@note
def outputs_guessed(outputs: list[str]) -> str:
    more = f" and {len(outputs) - 8} more" if len(outputs) > 8 else ""
    return f"The outputs were taken to be {', '.join(outputs[:8])}{more}. --fetch chooses others."


@note
def threads_are_fixed(threads: int, asked: int | None) -> str:
    return (
        f"TensorFlow fixes its threads when it starts, so this ran on {threads}, not {asked}. "
        "Call tf.config.threading.set_intra_op_parallelism_threads first, or profile a FILE.py:FUNCTION."
    )
