"""The models that a script has called, under its own names for them. None of them is kept alive."""

from __future__ import annotations

import itertools
import sys
import weakref
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any

import torch
from torch.nn.parallel import DataParallel, DistributedDataParallel

from ....inputs import described
from ....loading.frames import name_of, variables
from ....memory import roots as names
from ....memory.trainers import Trainers
from ....protocol.memory import Held, Memory
from ....protocol.messages import Facts, Usage
from ....script.calls import ModelGroup
from ....script.device_time import Device
from ....script.observer import Observer
from ...base import Context, Recorder
from .. import Instrument, accelerator, devices, private_api, tensors
from ..call import parameter_names
from ..compiled import Compiler, is_compiled
from ..memory.inspector import INSPECTOR
from ..modules import describe, is_module, modules_of, user_path
from .usage import UsageLog


@dataclass(eq=False)
class Root:
    model: Any
    name: str
    has_weights: bool
    is_described: bool = False
    #: Equal for models whose modules have the same paths and types.
    layout: int = 0
    #: Whether it has taken the place of a model like it that was freed.
    is_successor: bool = False


_COMPILED = Root(lambda: None, "", has_weights=False, is_described=True)


class Roots(ModelGroup, Device):
    runtime = "pytorch"

    def __init__(self, recorder: Callable[[Context, Roots], Recorder], trainers: Trainers) -> None:
        self._recorder, self._trainers = recorder, trainers
        #: Whether a thread has called a model while another's step was being taken.
        self.has_concurrent_calls = False
        #: None until the script compiles something.
        self.compiler: Compiler | None = None
        #: Is called when a device is met.
        self.on_new_device: Callable[[], None] = lambda: None
        self.usage_log = UsageLog()
        self._held: list[Held] = []
        self._site_numbers: list[int] = []
        #: The entry that stands for all replays of graphs, and what times one where no tracer sees its kernels.
        self.replay_number: int | None = None
        self.time_replay: Callable[[Callable[[], Any]], Any] | None = None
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
        self._latest: dict[str, Root] = {}
        #: By a module's number, the roots that had it before another that shares it was met, with its paths there.
        self._earlier: dict[int, list[tuple[Root, str]]] = {}

    def find(self, module: Any) -> tuple[Root, str] | None:
        """Its root, and its path there."""
        number = self._numbers.get(id(module), -1)
        return self._entries[number][:2] if self.modules.get(number) is module else None

    def is_part(self, module: Any, of: Any) -> bool:
        inner, outer = self.find(module), None if of is None else self.find(of)
        if inner is None or outer is None or inner[0] is not outer[0]:
            return False
        return inner[1].startswith(f"{outer[1]}.") if outer[1] else bool(inner[1])

    def add(self, module: Any, frames: list[FrameType]) -> Root:
        """The root is the largest module that a caller holds and that has this one in it."""
        held = (each for frame in frames for each in variables(frame).values() if is_module(each))
        listings = (_listed(each) for each in {id(each): each for each in (module, *held)}.values())
        listed = max((each for each in listings if any(inner is module for _, inner in each)), key=len)
        model = listed[0][1]
        weights = list(model.parameters())
        has_weights = bool(weights) or any(hasattr(each, "_packed_params") for each in model.modules())
        layout = hash(tuple((path, type(each).__name__) for path, each in listed))
        root = Root(weakref.ref(model), name_of(model, frames) or type(model).__name__, has_weights, layout=layout)
        if (before := self._latest.get(root.name)) and before.model() is None and before.layout == layout:
            return self._succeed(before, listed)
        self._latest[root.name] = root
        for path, each in listed:
            if found := self.find(each):
                self._earlier.setdefault(self._numbers[id(each)], []).append(found)
            else:
                self._numbers[id(each)], self.modules[len(self._entries)] = len(self._entries), each
                self._entries.append((root, path, Instrument()))
            number = self._numbers[id(each)]
            self._entries[number] = (root, _unwrapped(model, path), Instrument())
        self.version += 1
        return root

    def _succeed(self, root: Root, listed: list[tuple[str, Any]]) -> Root:
        """A loop that builds its model anew in each turn has the same layers in each."""
        model = listed[0][1]
        by_path = {_unwrapped(model, path): each for path, each in listed}
        for number, (own, path, _) in enumerate(self._entries):
            if own is root and path in by_path:
                self._numbers[id(by_path[path])], self.modules[number] = number, by_path[path]
        root.model, root.is_successor = weakref.ref(model), True
        self.version += 1
        return root

    def number_of(self, module: Any) -> int:
        return self._numbers[id(module)]

    def path_of(self, module_id: int) -> str | None:
        """As in `named_instruments`, as far as that is known yet. Compiled code also names the modules inside it."""
        roots = [root for root in self._latest.values() if root.has_weights and root.model() is not None]
        for root in roots:
            for path, each in root.model().named_modules():
                if id(each) == module_id:
                    own = user_path(_unwrapped(root.model(), path))
                    return ".".join(filter(None, [root.name if len(roots) > 1 else "", own]))
        return None

    def site_numbers(self) -> list[int]:
        """The compiler's sites become entries as they appear, so that no number ever changes."""
        for site in self.compiler.sites[len(self._site_numbers) :] if self.compiler else ():
            self._site_numbers.append(len(self._entries))
            self._entries.append((_COMPILED, "", site))
        return self._site_numbers

    def add_replays(self) -> None:
        if self.replay_number is None:
            self.replay_number = len(self._entries)
            self._entries.append((_COMPILED, "", Instrument("(graph replay)", "graph replay", leaf=True)))
            self.version += 1

    def follow_moves(self, observer: Observer, module: Any, inputs: Iterable[Any], is_new: bool) -> None:
        """A model may be moved at any time. After its first call, one weight stands for all, unless that has moved."""
        weight = () if module is None else itertools.islice(module.parameters(), 1)
        seen = accelerator.among(each.device for each in (*weight, *inputs))
        if not is_new and all(device in self.devices for device in seen):
            return
        seen += [] if module is None else devices.of_weights(module)
        was_on_cpu = not self.devices
        if found := [each for each in accelerator.among(seen) if each not in self.devices]:
            self.devices += found
            INSPECTOR.devices = self.devices
            self.on_new_device()
            if was_on_cpu:
                observer.use_device(self)
            else:
                observer.interrupt_step("a model ran on another device for the first time")

    def finish_queued_work(self) -> None:
        accelerator.wait(self.devices)

    def mark(self) -> object:
        return accelerator.events(self.devices)

    def reached_ns(self, marks: Sequence[Any]) -> list[int]:
        return accelerator.reached_ns(marks, self.devices)

    def instruments(self) -> list[Instrument]:
        """A root is described only after its first call, which may have made its weights."""
        for root in {root for root, _, _ in self._entries if not root.is_described and root.model() is not None}:
            root.is_described, listed = True, _listed(root.model())
            compiled = [path for path, each in listed if is_compiled(each)]
            described = describe(listed, compiled)
            for (path, each), instrument in zip(listed, described):
                # A compiled module has all its weights, and what runs inside it are the layers.
                instrument = replace(instrument, leaf=False) if path in compiled else instrument
                if (found := self.find(each)) and found[0] is root:
                    self._entries[self._numbers[id(each)]] = (*found, replace(instrument, path=found[1]))
        return [instrument for _, _, instrument in self._entries]

    def named_instruments(self, called: Collection[int]) -> Iterator[Instrument]:
        """Where several models ran, each one's paths begin with its name. One that did not run has no weights."""
        entries = self._as_called(called)
        roots = list(dict.fromkeys(entries[number][0] for number in sorted(called)))
        if self.compiler:
            roots += [root for root in self._latest.values() if root.has_weights and root not in roots]
        roots = [root for root in roots if root is not _COMPILED]
        main = [root for root in roots if root.has_weights] or roots
        names = [root.name for root in roots]
        prefixes = {
            root: f"{root.name}#{names[:place].count(root.name)}" if names.count(root.name) > 1 else root.name
            for place, root in enumerate(roots)
            if main != [root]
        }
        for root, path, instrument in entries:
            if root is _COMPILED:
                yield instrument
            elif root in roots:
                yield replace(instrument, path=".".join(filter(None, [prefixes.get(root), path])))
            else:
                yield Instrument(f"({root.name}).{path}", instrument.type, instrument.leaf)

    def _as_called(self, called: Collection[int]) -> list[tuple[Root, str, Instrument]]:
        """A module that several models share belongs to the latest of them that ran."""
        entries = list(self._entries)
        ran = {root for root, path, _ in map(entries.__getitem__, called) if not path}
        for number, earlier in self._earlier.items():
            root, path, instrument = entries[number]
            place = next((each for each in [(root, path), *reversed(earlier)] if each[0] in ran), (root, path))
            entries[number] = (*place, instrument)
        return entries

    def count_lasting(self, phase: str) -> None:
        models = [(root.name, root.model()) for root in self._latest.values() if root.model() is not None]
        counted: set[int] = set()
        with self._trainers.looking() as may_look:
            if not may_look:
                return
            held = INSPECTOR.of_models(models, self.usage_log.optimizers(), counted, bool(self.devices))
            # A model that is never called, such as an average of the weights, takes memory too.
            held += INSPECTOR.lasting(names.roots(names.stack(sys._getframe())), counted, bool(self.devices))
        kept = [each for each in self._held if each.phase != phase]
        self._held = [*kept, *(replace(each, phase=phase) for each in held)]

    def recorder(self, context: Context) -> Recorder:
        return self._recorder(context, self)

    def facts(self) -> Facts:
        return Facts(
            str(torch.__version__),
            device=self.devices[0].type if self.devices else "cpu",
            device_name=accelerator.name_of(self.devices[0]) if self.devices else None,
            threads=torch.get_num_threads(),
            compilation=self.compiler.facts() if self.compiler and private_api.has_compiled() else None,
            memory=Memory(self._held),
        )

    def usage(self, loader_key: Hashable) -> Usage:
        return self.usage_log.facts(self.devices, loader_key)


def described_inputs(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[str]:
    names = [*(parameter_names(function) if is_module(function) else ()), *(f"input{at}" for at in range(len(args)))]
    named = tensors.find({**dict(zip(names, args)), **kwargs})
    return described.describe({name: each for name, each in named if not each.is_nested})


def _listed(model: Any) -> list[tuple[str, Any]]:
    """Without the modules inside compiled ones, which are never called."""
    modules = modules_of(model)
    compiled = tuple(f"{path}." if path else "" for path, each in modules if is_compiled(each))
    return [(path, each) for path, each in modules if not path or not path.startswith(compiled)]


def _unwrapped(model: Any, path: str) -> str:
    """Without the level that a data-parallel wrapper adds, so that paths are the same with one process or many."""
    is_wrapper = isinstance(model, (DataParallel, DistributedDataParallel))
    return f"{path}.".removeprefix("module.").rstrip(".") if is_wrapper else path
