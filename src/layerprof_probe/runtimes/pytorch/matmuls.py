"""PyTorch's ways to multiply matrices in a small type, for finding the CPU's peak."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import torch

from . import private_api


def ways(dtype: str, rows: int, terms: int, columns: int, threads: int) -> Iterator[Callable[[], object]]:
    torch.set_num_threads(threads)
    x, weight = torch.rand(rows, terms), torch.rand(columns, terms)
    if dtype != "int8":
        x, weight = x.to(getattr(torch, dtype)), weight.to(getattr(torch, dtype))
        yield _warm(partial(torch.nn.functional.linear, x, weight))
        return
    warnings.simplefilter("ignore")
    with suppress(AttributeError, RuntimeError):
        packed = torch.ops.quantized.linear_prepack(torch.quantize_per_tensor(weight, 0.01, 0, torch.qint8), None)
        yield _warm(
            partial(torch.ops.quantized.linear, torch.quantize_per_tensor(x, 0.01, 0, torch.quint8), packed, 1.0, 0)
        )
    with suppress(AttributeError, RuntimeError):
        yield _warm(partial(private_api.int8_matmul(), x.to(torch.int8), weight.T.to(torch.int8)))


def _warm(work: Callable[[], object]) -> Callable[[], object]:
    work()
    return work
