"""The values at a PyTorch model's modules' inputs and outputs."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ..base import Tap
from . import patches, place, tensors
from .modules import modules_of, user_path


@contextmanager
def tapping(model: Any, tap: Tap, example: int) -> Iterator[None]:
    """Around one run of the model, on the example with that number."""
    run = _TappedRun(model, tap, example)
    try:
        with patches.calls_routed(run.routes()):
            yield
    finally:
        run.restore()


class _TappedRun:
    def __init__(self, model: Any, tap: Tap, example: int) -> None:
        self._model, self._tap, self._example = model, tap, example
        self._places = set(tap.places)
        self._calls: Counter[str] = Counter()
        self._weights = {each.untyped_storage().data_ptr() for each in (*model.parameters(), *model.buffers())}
        #: What each overwritten tensor held, for as long as it lives.
        self._overwritten: dict[int, tuple[Any, Any]] = {}

    def routes(self) -> dict[int, patches.Function]:
        plain = patches.plain_call()

        def route(path: str) -> patches.Function:
            def call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
                number = self._calls[path]
                self._calls[path] += 1
                self._visit(place("input", path, number), (args, kwargs))
                result = plain(module, *args, **kwargs)
                self._visit(place("output", path, number), result)
                return result

            return call

        return {
            id(module): route(getattr(module, "layerprof_path", user_path(path)))
            for path, module in modules_of(self._model)
        }

    def restore(self) -> None:
        """A tensor that outlives the run is a cache of the model's."""
        for reference, values in list(self._overwritten.values()):
            if (tensor := reference()) is not None:
                tensor.copy_(values)

    def _visit(self, where: str, value: Any) -> None:
        if where not in self._places:
            return
        tensor = next((each for each in tensors.within(value) if each.is_floating_point() or each.is_quantized), None)
        if tensor is None or tensor.is_nested or tensor.layout != torch.strided:
            return
        given = self._given(where, tensor)
        if given is not None and given.shape == tuple(tensor.shape) and self._can_overwrite(tensor):
            # In place, so that every other use of the tensor, such as a residual connection, has the value too.
            self._remember(tensor if tensor._base is None else tensor._base)
            tensor.copy_(torch.as_tensor(given))

    def _given(self, where: str, tensor: Any) -> Any | None:
        """The value with which to go on, if it is not the tensor's own."""
        if self._tap.offset:
            offset = self._tap.offset(where, self._example)
            return None if offset is None else tensors.as_array(tensor) + offset
        self._tap.see(where, self._example, tensors.as_array(tensor))
        return self._tap.substitute(where, self._example) if self._tap.substitute else None

    def _can_overwrite(self, tensor: Any) -> bool:
        is_expanded = any(stride == 0 and size > 1 for stride, size in zip(tensor.stride(), tensor.shape))
        return not (tensor.is_quantized or is_expanded or tensor.untyped_storage().data_ptr() in self._weights)

    def _remember(self, base: Any) -> None:
        key, overwritten = id(base), self._overwritten
        if key not in overwritten:
            overwritten[key] = (weakref.ref(base, lambda _: overwritten.pop(key, None)), base.clone())
