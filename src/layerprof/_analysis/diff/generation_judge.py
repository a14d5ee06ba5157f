"""Compares what two models generated from one prompt."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from layerprof_probe.protocol.values import END_OF_TEXT, NEXT_TOKEN_SCORES, TEXT, TOKENS

from .accuracy import Generated
from .estimates import Share


def generated(a: Mapping[str, Any], b: Mapping[str, Any], kept: Share) -> Generated:
    """Of the row that parts soonest. Each row's tokens before the first that differs are added to `kept`."""
    rows = []
    for row, (ours, theirs) in enumerate(zip(a[TOKENS], b[TOKENS], strict=True)):
        ours, theirs = (tokens[tokens != END_OF_TEXT].tolist() for tokens in (ours, theirs))
        length = max(len(ours), len(theirs))
        same = next((place for place in range(length) if ours[place : place + 1] != theirs[place : place + 1]), length)
        kept.add(same, length)
        texts = [str(side[TEXT][row]) if TEXT in side else None for side in (a, b)]
        first = same + 1 if same < length else None
        rows.append(Generated(texts[0], texts[1], first, length, _divergence(a, b, row, len(ours))))
    return min(rows, key=lambda each: each.first_different_token or np.inf)


def _divergence(a: Mapping[str, Any], b: Mapping[str, Any], row: int, tokens: int) -> float | None:
    if a[NEXT_TOKEN_SCORES].shape != b[NEXT_TOKEN_SCORES].shape or not tokens:
        return None
    with np.errstate(invalid="ignore"):
        ours, theirs = (_log_softmax(side[NEXT_TOKEN_SCORES][row, :tokens]) for side in (a, b))
        divergence = float(np.where(ours == -np.inf, 0, np.exp(ours) * (ours - theirs)).sum(-1).mean())
    return max(0.0, divergence) if np.isfinite(divergence) else None


def _log_softmax(scores: Any) -> Any:
    shifted = scores.astype(np.float64) - scores.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
