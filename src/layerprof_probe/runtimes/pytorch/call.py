"""The arguments that a model is called with, and the user's changes to them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence

from ...inputs import described
from ...protocol.errors import Refusal
from ...protocol.messages import Request
from . import tensors


@dataclass(frozen=True)
class Call:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    #: The names of the model's parameters, in order.
    names: list[str]

    @staticmethod
    def of(model: Any, given: Any) -> Call:
        if isinstance(given, Call):
            return given
        if given is None or isinstance(given, Mapping):
            return Call((), dict(given or {}), parameter_names(model))
        is_several = isinstance(given, (tuple, list)) and not isinstance(given, PackedSequence)
        return Call(tuple(given) if is_several else (given,), {}, parameter_names(model))

    def named(self) -> dict[str, Any]:
        names = self.names + [f"input{position}" for position in range(len(self.names), len(self.args))]
        return {**dict(zip(names, self.args)), **self.kwargs}

    def tensors(self) -> dict[str, Any]:
        return dict(tensors.find(self.named()))

    def batch_size(self, model: Any) -> int | None:
        """The first axis, unless the model begins with a layer that takes the sequence first."""
        first = next(iter(self.named().values()), None)
        if isinstance(first, PackedSequence):
            return int(first.batch_sizes[0])
        entry = model
        while not hasattr(entry, "batch_first") and (child := next(entry.children(), None)) is not None:
            entry = child
        if getattr(entry, "batch_first", True) is False and isinstance(first, torch.Tensor) and first.ndim == 3:
            return int(first.shape[1])
        return described.batch_size(self.tensors())

    def describe(self) -> list[str]:
        return described.describe(self.tensors())

    def convert(self, change: Callable[[Any], Any]) -> Call:
        return replace(self, args=tensors.convert(self.args, change), kwargs=tensors.convert(self.kwargs, change))

    def fresh(self) -> Call:
        """The same tensors in new containers, which a model may change."""
        return self.convert(lambda tensor: tensor)

    def run(self, model: Any) -> Any:
        call = self.fresh()
        return model(*call.args, **call.kwargs)

    def updated(self, values: Mapping[str, Any]) -> Call:
        positional = list(self.named())[: len(self.args)]
        args = tuple(values.get(name, value) for name, value in zip(positional, self.args))
        rest = {name: value for name, value in values.items() if name not in positional}
        return replace(self, args=args, kwargs={**self.kwargs, **rest})

    def requested(self, model: Any, request: Request) -> dict[str, Any]:
        """Tensors for the request's --input options, by parameter name."""
        own = self.named()
        specs = request.inputs
        if any(spec.name is None for spec in specs):
            names = [name for name in own if "mask" not in name] or self.names[:1]
        else:
            names = list(dict.fromkeys([*own, *self.names]))
        tables = [module.num_embeddings for module in model.modules() if isinstance(module, torch.nn.Embedding)]
        vocabulary = getattr(getattr(model, "config", None), "vocab_size", None) or min(tables, default=2)
        made = {}
        for name, spec in described.by_name(specs, names).items():
            old = own.get(name)
            whole = isinstance(old, torch.Tensor) and not old.is_floating_point()
            dtype = str(own[name].dtype).replace("torch.", "") if whole else "int64" if "ids" in name else "float32"
            bound = int(own[name].max()) + 1 if whole and own[name].numel() else min(described.ID_BOUNDS[0], vocabulary)
            made[name] = torch.from_numpy(described.from_spec(name, spec, request, dtype, max(bound, 1)))
            # NumPy saves 64-bit floats by default, which few models take.
            if spec.file and made[name].is_floating_point():
                made[name] = made[name].to(old.dtype if isinstance(old, torch.Tensor) and not whole else torch.float32)
        return made

    def check(self, model: Any) -> None:
        """Refuse inputs that `forward` cannot even be called with."""
        try:
            signature = inspect.signature(model.forward)
        except (TypeError, ValueError):
            return
        try:
            signature.bind(*self.args, **self.kwargs)
        except TypeError as error:
            raise Refusal(
                f"The inputs do not fit the model's forward({', '.join(signature.parameters)}): {error}. "
                "Give them as a tuple or a dict beside the model, or with --input."
            ) from None


def parameter_names(model: Any) -> list[str]:
    if isinstance(model, torch.jit.ScriptModule):
        return [argument.name for argument in model.forward.schema.arguments[1:]]
    parameters = inspect.signature(model.forward).parameters.values()
    return [each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
