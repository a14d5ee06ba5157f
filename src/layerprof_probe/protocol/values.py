"""What a model's outputs look like once the probe has read them: named NumPy arrays of numbers, booleans or text."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

#: The outputs of a generation, each with a row for each prompt: the new tokens, with END_OF_TEXT after a row has
#: ended; their text; and the scores of the next token at each of the reference's new tokens.
TOKENS, TEXT, NEXT_TOKEN_SCORES = "tokens", "text", "next_token_logits"
END_OF_TEXT = -1


def unreadable(type_name: str) -> Any:
    """Stands for an output that has no values to compare. No other array holds bytes."""
    import numpy as np

    return np.array(type_name.encode())


def unreadable_type(array: Any) -> str | None:
    return array.item().decode() if array.dtype.kind == "S" else None


@dataclass(frozen=True)
class Steadiness:
    """Whether a model gives the same outputs when it is run again."""

    #: Of the worst output of a second run, against the first.
    sqnr_db: float
    #: Where they differ: the layers that draw random numbers, as far as is known.
    random_layers: list[str] = field(default_factory=list)
    #: Where they differ: whether they agree once the seed is fixed, as it is from now on.
    is_seeded: bool = False
