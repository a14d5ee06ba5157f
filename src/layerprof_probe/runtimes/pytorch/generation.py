"""What a language model writes, and how it scores another model's text."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ...protocol.errors import Refusal
from ...protocol.values import END_OF_TEXT
from . import tensors

#: A model's `generate` on the prompt in use, given more keywords.
Generate = Callable[..., Any]
_WITH_LOGITS = {"return_dict_in_generate": True, "output_logits": True}


def written(generate: Generate, end_tokens: Any, after_prompt: Callable[[], object]) -> tuple[Any, Any]:
    """The new tokens, up to and with each row's end of text, and the logits that each was chosen from."""

    def on_scores(tokens: Any, scores: Any) -> Any:
        after_prompt()
        return scores

    result = generate(logits_processor=[on_scores], **_WITH_LOGITS)
    tokens = tensors.as_array(result.sequences[:, -len(result.logits) :])
    is_end = np.isin(tokens, [] if end_tokens is None else end_tokens)
    tokens[is_end.cumsum(1) > is_end] = END_OF_TEXT
    return tokens, _logits(result, tokens)


def logits_along(generate: Generate, tokens: Any, no_token: int) -> Any:
    """The model is made to write these tokens, so that it decodes as it does in use, with its cache."""
    columns = iter(torch.from_numpy(tokens).clamp(min=0).T)

    def forced(so_far: Any, scores: Any) -> Any:
        if tokens.max() >= scores.shape[-1] or len(tokens) != len(scores):
            raise Refusal("It cannot write the other model's tokens. Compare models with the same vocabulary.")
        return torch.full_like(scores, -torch.inf).scatter(1, next(columns)[:, None].to(scores.device), 0)

    result = generate(logits_processor=[forced], max_new_tokens=tokens.shape[1], eos_token_id=no_token, **_WITH_LOGITS)
    return _logits(result, tokens)


def texts(tokenizer: Any, tokens: Any) -> Any:
    rows = [row[row != END_OF_TEXT].tolist() for row in tokens]
    return np.array([tokenizer.decode(row, skip_special_tokens=True) for row in rows], str)


def _logits(result: Any, tokens: Any) -> Any:
    """By row, token and word of the vocabulary. They are 0 after a row has ended."""
    logits = tensors.as_array(torch.stack(result.logits, 1))
    logits[tokens == END_OF_TEXT] = 0
    return logits
