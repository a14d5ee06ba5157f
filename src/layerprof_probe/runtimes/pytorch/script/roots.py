"""The models that a script has called, under its own names for them. None of them is kept alive."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any

import torch
from torch.nn.parallel import DataParallel, DistributedDataParallel

from ....inputs import described
from ....protocol.messages import Facts
from ....script.calls import ModelGroup
from ....script.device_time import Device
from ....script.frames import name_of, variables
from ...base import Context, Recorder
from .. import Instrument, accelerator, devices, tensors
from ..compiled import is_compiled
from ..modules import describe, modules_of


@dataclass(eq=False)
class Root:
    model: Any
    name: str
    has_weights: bool
    is_described: bool = False


class Roots(ModelGroup, Device):
    runtime = "pytorch"

    def __init__(self) -> None:
        #: By their numbers, which never change.
        self.modules: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        #: Whether the script has a profiler of its own, beside which ours cannot run.
        self.has_own_profiler = False
        #: Rises whenever a root is added.
        self.version = 0
        #: The accelerators on which models or their inputs have been seen. It only grows.
        self.devices: list[Any] = []
        self._numbers: dict[int, int] = {}
        self._entries: list[tuple[Root, str, Instrument]] = []
        self._inputs: list[str] = []

    def find(self, module: Any) -> tuple[Root, str] | None:
        """Its root, and its path there."""
        number = self._numbers.get(id(module), -1)
        return self._entries[number][:2] if self.modules.get(number) is module else None

    def add(self, module: Any, frames: list[FrameType], arguments: Any) -> Root:
        """The root is the largest module that a caller holds and that has this one in it."""
        held = (each for frame in frames for each in variables(frame).values() if _is_module(each))
        listings = (_listed(each) for each in {id(each): each for each in (module, *held)}.values())
        listed = max((each for each in listings if any(inner is module for _, inner in each)), key=len)
        model = listed[0][1]
        weights = list(model.parameters())
        has_weights = bool(weights) or any(hasattr(each, "_packed_params") for each in model.modules())
        root = Root(weakref.ref(model), name_of(model, frames) or type(model).__name__, has_weights)
        for path, each in listed:
            if self.find(each) is None:
                self._numbers[id(each)], self.modules[len(self._entries)] = len(self._entries), each
                self._entries.append((root, path, Instrument()))
            number = self._numbers[id(each)]
            self._entries[number] = (root, _unwrapped(model, path), Instrument())
        named = dict(tensors.find(arguments))
        if has_weights and not self._inputs:
            self._inputs = described.describe({name: each for name, each in named.items() if not each.is_nested})
        self.version += 1
        return root

    def finds_new_device(self, module: Any, inputs: Iterable[Any], is_new: bool) -> bool:
        """A model may be moved at any time. After its first call, one weight stands for all, unless that has moved."""
        seen = accelerator.among(each.device for each in (*itertools.islice(module.parameters(), 1), *inputs))
        if not is_new and all(device in self.devices for device in seen):
            return False
        found = [each for each in accelerator.among([*seen, *devices.of_weights(module)]) if each not in self.devices]
        self.devices += found
        return bool(found)

    def mark(self) -> object:
        return accelerator.events(self.devices)

    def reached_ns(self, marks: Sequence[Any]) -> list[int]:
        return accelerator.reached_ns(marks, self.devices)

    def instruments(self) -> list[Instrument]:
        """A root is described only after its first call, which may have made its weights."""
        for root in {root for root, _, _ in self._entries if not root.is_described and root.model() is not None}:
            root.is_described, listed = True, _listed(root.model())
            described = describe(listed, [path for path, each in listed if is_compiled(each)])
            for (_, each), instrument in zip(listed, described):
                if (found := self.find(each)) and found[0] is root:
                    self._entries[self._numbers[id(each)]] = (*found, replace(instrument, path=found[1]))
        return [instrument for _, _, instrument in self._entries]

    def named_instruments(self, called: Collection[int]) -> Iterator[Instrument]:
        """Where several models ran, each one's paths begin with its name. One that did not run has no weights."""
        roots = list(dict.fromkeys(self._entries[number][0] for number in sorted(called)))
        main = [root for root in roots if root.has_weights] or roots
        names = [root.name for root in roots]
        prefixes = {
            root: f"{root.name}#{names[:place].count(root.name)}" if names.count(root.name) > 1 else root.name
            for place, root in enumerate(roots)
            if main != [root]
        }
        for root, path, instrument in self._entries:
            if root in roots:
                yield replace(instrument, path=".".join(filter(None, [prefixes.get(root), path])))
            else:
                yield Instrument(f"({root.name}).{path}", instrument.type, instrument.leaf)

    def compiled(self, called: Collection[int]) -> bool:
        return any(is_compiled(self.modules.get(number)) for number in called)

    def recorder(self, context: Context) -> Recorder:
        from .recorder import ScriptRecorder

        return ScriptRecorder(context, self)

    def facts(self) -> Facts:
        return Facts(
            str(torch.__version__),
            device=self.devices[0].type if self.devices else "cpu",
            device_name=accelerator.name_of(self.devices[0]) if self.devices else None,
            threads=torch.get_num_threads(),
            inputs=self._inputs,
        )


def _is_module(value: object) -> bool:
    # `isinstance` would ask a lazy proxy for its class, which runs code.
    return issubclass(type(value), torch.nn.Module) and "_modules" in vars(value)


def _listed(model: Any) -> list[tuple[str, Any]]:
    """Without the modules inside compiled ones, which are never called."""
    modules = modules_of(model)
    compiled = tuple(f"{path}." if path else "" for path, each in modules if is_compiled(each))
    return [(path, each) for path, each in modules if not path or not path.startswith(compiled)]


def _unwrapped(model: Any, path: str) -> str:
    """Without the level that a data-parallel wrapper adds, so that paths are the same with one process or many."""
    is_wrapper = isinstance(model, (DataParallel, DistributedDataParallel))
    return f"{path}.".removeprefix("module.").rstrip(".") if is_wrapper else path
