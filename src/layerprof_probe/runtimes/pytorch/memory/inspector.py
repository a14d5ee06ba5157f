"""PyTorch's tensors, models and optimizers, as holders of memory."""

from __future__ import annotations

import itertools
import os
import weakref
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from types import FrameType
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from ....loading.frames import owner_of, variables
from ....protocol.memory import Held, HolderKind, Place
from ...base import Block, GraphPart, Inspector
from .. import accelerator, private_api, tensors
from ..modules import is_module, user_path
from . import graphs

#: A process that has failed may still free its graph, so even then only so many nodes are touched.
NODES_AT_FAILURE = 15_000
MOST_BLOCKS = 12
_PLAIN = (torch.Tensor, torch.nn.Parameter)
_OPTIMIZERS = f"{os.sep}torch{os.sep}optim{os.sep}"


class TorchInspector(Inspector):
    array_type = torch.Tensor

    def __init__(self) -> None:
        #: The devices that a script's models are on.
        self.devices: list[Any] = []
        #: By its key, each block that a layer was seen to return. The weak reference keeps the key from being reused.
        self._made: dict[int, tuple[StorageWeakRef, str]] = {}
        #: Those that `lasting` or `place` last met.
        self._models: list[weakref.ref[Any]] = []

    def note_outputs(self, layer: str, outputs: Iterable[Any]) -> None:
        for storage in (storage for each in outputs for storage in _storages(each)):
            self._made.setdefault(private_api.storage_key(storage), (StorageWeakRef(storage), layer))

    def maker(self, key: int) -> str | None:
        return self._made[key][1] if key in self._made else None

    def blocks(self, array: Any) -> list[Block]:
        with private_api.unseen_by_subclasses():
            shape = () if array.is_nested else tuple(array.shape)
            return [
                Block(private_api.storage_key(each), each.nbytes(), each.device.type != "cpu", shape)
                for each in _storages(array)
            ]

    def kept_by(self, array: Any) -> list[object]:
        with private_api.unseen_by_subclasses():
            is_leaf = array.requires_grad and graphs.node_of(array) is None and array.is_leaf
            return [array.grad, *_hooks_of(array).values()] if is_leaf else []

    def rank(self, value: object) -> int | None:
        if is_module(value):
            return 0
        return 1 if issubclass(type(value), torch.optim.Optimizer) else None

    def children(self, value: Any) -> Iterable[tuple[str, object]]:
        if not is_module(value):
            return ()
        with private_api.unseen_by_subclasses():
            of_weights = [
                (f"_{name}{kind}", hooks)
                for name, weight in value._parameters.items()
                for kind, hooks in _hooks_of(weight).items()
            ]
        return [*value._modules.items(), *value._buffers.items(), *of_weights]

    def is_hooks(self, attribute: str) -> bool:
        return attribute.endswith("hooks") and (attribute.startswith("_") or attribute == "hooks")

    def global_holders(self) -> Iterable[tuple[str, object]]:
        return [("PyTorch's global hooks", private_api.global_hooks())]

    def has_graph(self, array: Any) -> bool:
        with private_api.unseen_by_subclasses():
            return bool(array.requires_grad) and graphs.node_of(array) is not None

    def graph_clock(self) -> int:
        return private_api.next_sequence_number()

    def graph_since(self, arrays: Sequence[Any], moment: int, step_began: int, most_nodes: int) -> GraphPart:
        numbers = [graphs.number(graphs.node_of(each)) for each in arrays]
        recent = [each for each, number in zip(arrays, numbers) if number >= moment]
        saved: dict[int, Block] = {}
        touched: set[int] = set()
        count, share, earlier = 0, 1.0, None
        for number, node in graphs.newest_first(recent):
            if number < moment:
                earlier = number
                break
            if count == most_nodes:
                # What has come this far back is taken to go on, if that is further than any one step's graph.
                share = max(1, self.graph_clock() - number) / (self.graph_clock() - moment)
                share, earlier = (share, moment - 1) if number < step_began else (1.0, None)
                break
            count += 1
            touched.add(number)
            saved.update((block.key, block) for each in graphs.saved(node) for block in self.blocks(each))
        return GraphPart(count, list(saved.values()), share, touched, min(numbers), max(numbers), earlier)

    def device_bytes(self) -> tuple[int | None, int | None]:
        if not self.devices:
            return None, None
        return accelerator.allocated_bytes(self.devices[0]), accelerator.free_bytes(self.devices[0])

    def lasting(self, roots: Sequence[tuple[str, object]], counted: set[int], on_device: bool) -> list[Held]:
        owners = [*roots, *((f"{name}.{key}", each) for name, value in roots for key, each in _attributes(value))]
        # Each frame of a call may have the same one, and the first name is the user's.
        first: dict[int, tuple[str, Any]] = {}
        for name, each in owners:
            first.setdefault(id(each), (name, each))
        owners = list(first.values())
        models: list[tuple[str, Any]] = [(name, each) for name, each in owners if is_module(each)]
        if len(models) > 1:
            models.sort(key=lambda each: -sum(1 for _ in each[1].modules()))
        self._models = [weakref.ref(each) for _, each in models]
        optimizers = [(name, each) for name, each in owners if issubclass(type(each), torch.optim.Optimizer)]
        return self.of_models(models, optimizers, counted, on_device)

    def of_models(
        self,
        models: Iterable[tuple[str, Any]],
        optimizers: Iterable[tuple[str, Any]],
        counted: set[int],
        on_device: bool,
    ) -> list[Held]:
        groups = []
        known: set[int] = set()

        def new(weights: Iterable[Any]) -> list[Any]:
            """A model's parts, and its optimizer, have the same weights again."""
            found = [each for each in weights if id(each) not in known and not torch.nn.parameter.is_lazy(each)]
            known.update(map(id, found))
            return found

        for name, model in models:
            modules = list(model.modules())
            weights = new(each for module in modules for each in module._parameters.values() if each is not None)
            buffers = [each for module in modules for each in module._buffers.values()]
            groups.append((HolderKind.WEIGHTS, name, [*weights, *buffers]))
            groups.append((HolderKind.GRADIENTS, name, [each.grad for each in weights if each.is_leaf]))
        for name, optimizer in optimizers:
            weights = new(each for group in optimizer.param_groups for each in group["params"])
            groups.append((HolderKind.OPTIMIZER, name, _state_of(optimizer)))
            groups.append((HolderKind.WEIGHTS, f"other weights of {name}", weights))
            groups.append((HolderKind.GRADIENTS, f"other weights of {name}", [each.grad for each in weights]))
        held = [Held(kind, name, self.new_bytes(arrays, counted, on_device)) for kind, name, arrays in groups]
        return [each for each in held if each.bytes]

    def new_bytes(self, arrays: Iterable[Any], counted: set[int], on_device: bool) -> int:
        total = 0
        with private_api.unseen_by_subclasses():
            for storage in (storage for each in arrays if each is not None for storage in _storages(each)):
                if (key := private_api.storage_key(storage)) not in counted:
                    counted.add(key)
                    total += storage.nbytes() if (storage.device.type != "cpu") == on_device else 0
        return total

    def activations(
        self, arrays: Sequence[Any], frames: Sequence[FrameType], counted: set[int], on_device: bool
    ) -> list[Held]:
        """By block, since a node with no weight can only be given to the layer before it."""
        nodes = [node for _, node in itertools.islice(graphs.newest_first(arrays), NODES_AT_FAILURE)]
        owners, sizes, layer = self._owners(), Counter[str](), ""
        for node in reversed(nodes):
            layer = owners.get(id(graphs.weight_of(node)), layer)
            sizes[layer] += self.new_bytes(graphs.saved(node), counted, on_device)
        for depth in range(max((name.count(".") for name in sizes), default=0), 0, -1):
            if len(+sizes) <= MOST_BLOCKS:
                break
            coarser = Counter[str]()
            for name, size in sizes.items():
                coarser[".".join(name.split(".")[:depth])] += size
            sizes = coarser if len(+coarser) > 2 else sizes
        in_model = list(itertools.dropwhile(lambda frame: frame.f_code.co_name != private_api.MODULE_CALL, frames))
        local = [value for frame in in_model for name, value in variables(frame).items() if name not in frame.f_globals]
        sizes["values in use"] = self.new_bytes([*arrays, *tensors.within(local)], counted, on_device)
        return [Held(HolderKind.ACTIVATIONS, name or "(model)", size) for name, size in (+sizes).most_common()]

    def _owners(self) -> dict[int, str]:
        """By each weight's id, its layer."""
        models = [model for model in (each() for each in reversed(self._models)) if model is not None]
        modules = (each for model in models for each in model.named_modules())
        return {id(weight): user_path(path) for path, module in modules for weight in module.parameters(recurse=False)}

    def place(self, frames: Sequence[FrameType], has_failed: bool) -> Place:
        names = [frame.f_code.co_name for frame in frames]
        called = [owner_of(frame) for frame in frames if frame.f_code.co_name == private_api.MODULE_CALL]
        called = [each for each in called if is_module(each)]
        if private_api.BACKWARD_CALL in names:
            phase = "backward"
        elif called:
            phase = "forward"
        else:
            is_update = any(_OPTIMIZERS in frame.f_code.co_filename for frame in frames)
            return Place("optimizer" if is_update else None)
        if called:
            outer = [model for model in (each() for each in self._models) if model is not None]
            paths = (path for root in (*outer, called[0]) for path, each in root.named_modules() if each is called[-1])
            return Place(phase, user_path(next(paths, "")) or type(called[-1]).__name__)
        if not has_failed:
            return Place(phase)
        losses = tensors.within(variables(frames[names.index(private_api.BACKWARD_CALL)]).get("t_outputs"))
        return self._in_backward(losses)

    def _in_backward(self, losses: Sequence[Any]) -> Place:
        """Nodes run newest first and let go of what they saved, so the one that failed is the newest that has any."""
        owners, passed = self._owners(), 0
        for _, node in itertools.islice(graphs.newest_first(losses), NODES_AT_FAILURE):
            if passed or graphs.saved(node):
                if layer := owners.get(id(graphs.weight_of(node))):
                    return Place("backward", layer, is_in_layer=not passed)
                passed += 1
        return Place("backward")

    def is_evaluating(self, frames: Sequence[FrameType]) -> bool:
        called = (owner_of(frame) for frame in frames if frame.f_code.co_name == private_api.MODULE_CALL)
        return next((not each.training for each in called if is_module(each)), False)


def _storages(array: Any) -> list[Any]:
    """A sparse tensor has several, and a wrapper or a lazy one may have none."""
    try:
        if type(array) in _PLAIN and array.layout is torch.strided:
            return [] if array.is_meta else [array.untyped_storage()]
        parts = (array._indices(), array._values()) if array.is_sparse else (array,)
        storages = [part.untyped_storage() for part in parts if not part.is_meta]
    except (RuntimeError, NotImplementedError, ValueError):
        return []
    return [each for each in storages if each.device.type != "meta"]


def _state_of(optimizer: Any) -> list[Any]:
    states = optimizer.state.values()
    return tensors.within(tuple(tuple(each.values()) if type(each) is dict else each for each in states))


def _attributes(value: Any) -> list[tuple[str, object]]:
    """Of an object such as a trainer."""
    if is_module(value) or issubclass(type(value), (type, type(os))):
        return []
    if type(value) in (list, tuple, dict) and len(value) <= 16:
        return [(str(key), each) for key, each in (value.items() if type(value) is dict else enumerate(value))]
    with suppress(AttributeError, TypeError):
        return list(object.__getattribute__(value, "__dict__").items())
    return []


def _hooks_of(tensor: Any) -> dict[str, object]:
    """Those on its gradient, by the attribute that has them."""
    kinds = ("_backward_hooks", "_post_accumulate_grad_hooks")
    return {kind: hooks for kind in kinds if (hooks := getattr(tensor, kind, None))}


#: One for the process, since it remembers what it has been told of a script's layers and devices.
INSPECTOR = TorchInspector()
