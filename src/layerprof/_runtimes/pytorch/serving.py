"""The marks that vLLM and SGLang put around each step, with its phase and its lengths."""

import re
from typing import Any

import polars as pl

from ..._model.trace import SERVING_FACTS, STEPS

#: Its requests for prefill and for decode, each with its sums of lengths in brackets. SGLang can write it too.
_EXECUTE = r"^execute_(?:\d+_)?context_(\d{1,9})\(([^)]*)\)_generation_(\d{1,9})\(([^)]*)\)"
_FORWARD = r"^step\[(\w+) bs=(\d{1,9})(?: toks=(\d{1,9}))?"
#: The first of these that a trace has marks its steps.
MARKS = (_EXECUTE, _FORWARD)


def facts(names: pl.Series) -> pl.DataFrame:
    return pl.DataFrame([_facts(name) for name in names], schema={name: STEPS[name] for name in SERVING_FACTS})


def _facts(name: str) -> dict[str, Any]:
    """A step with requests of both kinds is a prefill, since those hold most of its tokens."""
    if found := re.match(_EXECUTE, name):
        sides = [_sums(int(found[1]), found[2]), _sums(int(found[3]), found[4])]
        known = {key: sides[0][key] + sides[1][key] for key in sides[0].keys() & sides[1].keys()}
        return {"phase": "prefill" if int(found[1]) else "decode", **known}
    found = re.match(_FORWARD, name)
    assert found
    is_prefill = found[1] in ("EXTEND", "MIXED", "SPLIT_PREFILL")
    tokens = found[3] or (found[2] if found[1] == "DECODE" else None)
    return {
        "phase": "prefill" if is_prefill else "decode",
        "requests": int(found[2]),
        "query_tokens": tokens and int(tokens),
    }


def _sums(requests: int, text: str) -> dict[str, int]:
    """Of the query lengths, the key lengths, the squares of the first, and the products of the two."""
    if not requests:
        return dict.fromkeys(("requests", "query_tokens", "key_tokens", "query_key_pairs"), 0)
    if whole := re.fullmatch(r"sq(\d{1,15})sk(\d{1,15})sqsq(\d{1,18})sqsk(\d{1,18})", text):
        queries, keys, squares, products = map(int, whole.groups())
        # Among a request's new tokens, each sees only those before it.
        pairs = products - (squares // 2 if queries > requests else 0)
        return {"requests": requests, "query_tokens": queries, "key_tokens": keys, "query_key_pairs": pairs}
    short = re.match(r"\d{1,15}", text)
    return {"requests": requests} | ({"query_tokens": int(short[0])} if short else {})
