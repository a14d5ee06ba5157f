"""A PyTorch model's outputs, and the values at its modules' inputs and outputs."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch

from ..base import Arrays, Context, Examiner, Live, Tap
from . import patches, place, tensors
from .compiled import is_compiled
from .modules import modules_of, user_path
from .prepare import prepare, shared_call


class TorchExaminer(Examiner):
    def __init__(self, context: Context, live: Live | None) -> None:
        self._request, self._notes = context.request, context.notes
        self._subject = prepare(context.request, live, context.cleanup, context.notes)
        model = self._subject.model
        self._model = torch.compile(model) if context.request.compile and not is_compiled(model) else model

    def inputs(self) -> Arrays:
        return {name: _array(tensor) for name, tensor in self._subject.call.tensors().items()}

    def outputs(self, example: Arrays) -> Arrays:
        own = self._subject.call
        call = shared_call(getattr(self._model, "_orig_mod", self._model), own, example, self._request, self._notes)
        device = next((each.device for each in own.tensors().values()), None)
        had = set(own.tensors())
        call = call.updated({name: each.to(device) for name, each in call.tensors().items() if name not in had})
        result = call.convert(torch.clone).run(self._model)
        return {name or "output": _array(tensor) for name, tensor in tensors.find(result)}

    def tapped(self, examples: Sequence[Arrays], tap: Tap) -> list[Arrays] | None:
        if is_compiled(self._model):
            return None
        results = []
        for number, example in enumerate(examples):
            run = _TappedRun(self._model, tap, number)
            try:
                with patches.calls_routed(run.routes()):
                    results.append(self.outputs(example))
            finally:
                run.restore()
        return results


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
        self._tap.see(where, self._example, _array(tensor))
        given = self._tap.substitute(where, self._example) if self._tap.substitute else None
        if given is not None and given.shape == tuple(tensor.shape) and self._can_overwrite(tensor):
            # In place, so that every other use of the tensor, such as a residual connection, has the value too.
            self._remember(tensor if tensor._base is None else tensor._base)
            tensor.copy_(torch.from_numpy(given))

    def _can_overwrite(self, tensor: Any) -> bool:
        is_expanded = any(stride == 0 and size > 1 for stride, size in zip(tensor.stride(), tensor.shape))
        return not (tensor.is_quantized or is_expanded or tensor.untyped_storage().data_ptr() in self._weights)

    def _remember(self, base: Any) -> None:
        key, overwritten = id(base), self._overwritten
        if key not in overwritten:
            overwritten[key] = (weakref.ref(base, lambda _: overwritten.pop(key, None)), base.clone())


def _array(tensor: Any) -> Any:
    """A copy, with floats that NumPy lacks as float32."""
    tensor = tensor.dequantize() if tensor.is_quantized else tensor.detach()
    tensor = tensor.to_padded_tensor(0) if tensor.is_nested else tensor.to_dense()
    tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    is_small = tensor.is_floating_point() and tensor.element_size() < 4
    return tensor.to("cpu", torch.float32 if is_small else None, copy=True).contiguous().numpy()
