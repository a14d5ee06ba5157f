"""Walks from a script's variables to all that they hold, and totals that under each name. It runs no code of theirs."""

from __future__ import annotations

import array
import collections
import functools
import gc
import io
import json
import re
import sys
import types
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..loading.frames import is_in_library, is_our_file
from ..protocol.privacy import secrets_in
from ..runtimes.base import Block, Inspector

#: Names go this deep, and only through containers that are this small.
DEEPEST, MOST_KEYS, MOST_NAMES = 10, 64, 20_000
#: Of more objects than this at one depth, an even sample stands for all.
MOST_AT_ONE_DEPTH = 150_000
MOST_DEPTHS = 10_000
#: Python's own size is cheap and true for these. Any other class may compute it, so only its fixed part is counted.
_SIZED = {int, float, complex, str, bytes, bytearray, list, tuple, dict, set, frozenset, collections.deque}
_SIZED |= {collections.OrderedDict, collections.defaultdict, array.array, io.BytesIO}
#: Text from this length is a holder, since a script may add to it.
LONG_TEXT = 1024
_ATOMS = {int, float, complex, str, bytes, bool, type(None)}
_NEVER = (type, types.ModuleType, types.CodeType, types.BuiltinFunctionType, weakref.ref)
_CAPACITY = re.compile(r"(?i)_*(capacity|max_?(size|len|length|items|entries)|(buffer|memory|window|queue)_size)")
_BUFFER = re.compile(r"(?i)buffer|replay|memory|queue|cache|pool|bank|window")
_CACHE = type(functools.lru_cache(lambda: None))


@dataclass(eq=False)
class Holder:
    """Its figures are its own, until `Census.total` adds its children's."""

    name: str
    parent: Holder | None = None
    #: What it is reached by, for finding the line that adds to it.
    word: str = ""
    #: How many, if it is a container of hooks.
    hooks: int = 0
    #: Whether it has a limit, so that it may only be filling.
    is_bounded: bool = False
    python_bytes: int = 0
    host_bytes: int = 0
    device_bytes: int = 0
    objects: int = 0
    arrays: int = 0
    #: Instances of classes, other than arrays. A native one may have memory that cannot be seen.
    instances: int = 0
    #: How many items, if it is a deque.
    length: int | None = None
    #: Of one of its arrays.
    first: Block | None = None
    #: The keys of a few of its arrays, and whether it still has those that it had at the look before.
    some_keys: list[int] = field(default_factory=list)
    keeps_earlier: bool = True
    is_sampled: bool = False
    #: The holder above it that its graphs count for.
    graphs_are_in: Holder | None = None
    #: Of its arrays, only while the census lasts: their keys, and those that have a graph.
    keys: list[int] = field(default_factory=list)
    with_graph: list[Any] = field(default_factory=list)

    @property
    def is_in_parent(self) -> bool:
        """What has a limit is left out of the totals above it."""
        return self.parent is not None and self.is_bounded == self.parent.is_bounded

    @property
    def bytes(self) -> int:
        return self.python_bytes + self.host_bytes + self.device_bytes


class Census:
    def __init__(self, inspectors: Sequence[Inspector]) -> None:
        self.holders: dict[str, Holder] = {}
        #: The keys of the blocks that have been counted.
        self.counted: set[int] = set()
        self._inspectors = inspectors
        self._seen: set[int] = set()
        self._hooks: list[tuple[Holder, object]] = []
        ndarray: Any = getattr(sys.modules.get("numpy"), "ndarray", None)
        self._array_types = tuple(filter(None, [ndarray, *(each.array_type for each in inspectors)]))

    def take(self, roots: Iterable[tuple[str, object]]) -> None:
        """Whatever several reach belongs to the first. So models go first, and then what is not a bare array."""
        for name, value in sorted(roots, key=lambda root: self._rank(root[1])):
            self._visit(name, re.split(r"\W+", name)[-1], value, None, 0)
        # What a hook adds to is better known by a name of its own, if it has one.
        while self._hooks:
            holder, hooks = self._hooks.pop()
            self._seen.discard(id(hooks))
            self._spread(holder, hooks)

    def total(self) -> None:
        for holder in reversed(self.holders.values()):
            if (parent := holder.parent) and holder.is_in_parent:
                parent.python_bytes += holder.python_bytes
                parent.host_bytes += holder.host_bytes
                parent.device_bytes += holder.device_bytes
                parent.objects += holder.objects
                parent.arrays += holder.arrays
                parent.instances += holder.instances

    def add_within(self, holder: Holder, objects: Sequence[object]) -> None:
        """Of these objects and the arrays that they refer to, and of nothing further."""
        for each in (*objects, *gc.get_referents(*objects)):
            if self._is_array(type(each)):
                self._add_array(holder, each, 1)

    def _rank(self, value: object) -> int:
        # Nothing with a limit is called a leak, so a variable whose latest value is also in one must keep that value.
        if _has_limit(value):
            return 10
        ranks = [each.rank(value) for each in self._inspectors]
        return min((rank for rank in ranks if rank is not None), default=9 if self._is_array(type(value)) else 5)

    def _visit(self, name: str, word: str, value: Any, parent: Holder | None, depth: int) -> None:
        kind: Any = type(value)
        is_class = issubclass(kind, type) and parent is None and is_users_class(value)
        if _holds_nothing(value) or id(value) in self._seen or (_is_never_followed(kind) and not is_class):
            return
        holder = self.holders.setdefault(name, Holder(name, parent, word))
        holder.is_bounded = _has_limit(value) or bool(parent and parent.is_bounded)
        holder.length = len(value) if kind is collections.deque else None
        if issubclass(kind, (dict, list)) and any(each.is_hooks(word) for each in self._inspectors):
            holder.hooks = _count(value)
            self._hooks.append((holder, value))
            self._seen.add(id(value))
            return
        if depth < DEEPEST and len(self.holders) < MOST_NAMES and not self._is_array(kind):
            self._seen.add(id(value))
            for suffix, own_word, child in self._named(value, is_class):
                self._visit(name + suffix, own_word or word, child, holder, depth + 1)
            self._seen.discard(id(value))
        if is_class:
            self._seen.add(id(value))
        else:
            self._spread(holder, value)

    def _named(self, value: Any, is_class: bool) -> Iterator[tuple[str, str, object]]:
        """Each child with what to add to the name, and the word that reaches it, if that is another."""
        for inspector in self._inspectors:
            for key, child in inspector.children(value):
                yield (f"[{key}]", "", child) if key.isdecimal() else (f".{key}", key, child)
        if issubclass(type(value), dict) and dict.__len__(value) <= MOST_KEYS:
            for key, child in list(dict.items(value)):
                if type(key) is str and len(key) <= MOST_KEYS and not _has_secret(key):
                    yield f"[{json.dumps(key, ensure_ascii=False)}]", "", child
        for key, child in _attributes(value, is_class):
            # Most of a module's are empty, and a model has thousands.
            if not _holds_nothing(child):
                yield f".{key}", key, child

    def _spread(self, holder: Holder, value: object) -> None:
        """Depth by depth, with as little as possible done for each object in Python."""
        level, weight = [value], 1.0
        for _ in range(MOST_DEPTHS):
            if len(level) > MOST_AT_ONE_DEPTH:
                stride = -(-len(level) // MOST_AT_ONE_DEPTH) | 1
                level, weight, holder.is_sampled = level[::stride], weight * stride, True
            by_id = dict(zip(map(id, level), level))
            for key in by_id.keys() & self._seen:
                del by_id[key]
            if not by_id:
                return
            self._seen.update(by_id)
            if not (level := self._add(holder, list(by_id.values()), weight)):
                return

    def _add(self, holder: Holder, objects: list[Any], weight: float) -> list[object]:
        """Returns what they refer to."""
        kinds, following = set(map(type, objects)), []
        plain = objects if kinds <= _SIZED else [each for each in objects if type(each) in _SIZED]
        holder.python_bytes += round(weight * sum(map(sys.getsizeof, plain)))
        holder.objects += round(weight * len(plain))
        others = {kind for kind in kinds - _SIZED - _ATOMS if not _is_never_followed(kind)}
        for each in (each for each in objects if type(each) in others) if others else ():
            holder.objects += round(weight)
            if self._is_array(type(each)):
                following += self._add_array(holder, each, weight)
            elif type(each) is types.FunctionType:
                following += [] if is_our_file(each.__code__.co_filename) else _kept_by_function(each)
            elif type(each) is types.FrameType:
                following += _kept_by_frame(each)
            elif type(each).__name__ == "ImagingCore":
                holder.host_bytes += round(weight * _pillow_bytes(each))
            elif type(each) is io.StringIO:
                holder.python_bytes += 0 if each.closed else round(weight * each.tell())
            elif type(each) is _CACHE and each.cache_info().maxsize is not None:
                continue
            else:
                holder.python_bytes += round(weight * type(each).__basicsize__)
                holder.instances += round(weight)
                following += gc.get_referents(each)
        if collections.deque in kinds and not holder.is_bounded:
            plain = [each for each in plain if type(each) is not collections.deque or each.maxlen is None]
        return [*following, *gc.get_referents(*plain)]

    def _is_array(self, kind: type) -> bool:
        return issubclass(kind, self._array_types)

    def _add_array(self, holder: Holder, array: Any, weight: float) -> list[object]:
        """Returns what else it keeps alive."""
        inspector = next((each for each in self._inspectors if issubclass(type(array), each.array_type)), None)
        if inspector is None and array.base is not None:
            if holder.first is None and type(array.base) is type(array):
                holder.first = Block(id(array.base), array.base.nbytes, False, array.shape)
            return [array.base]
        blocks = inspector.blocks(array) if inspector else [Block(id(array), array.nbytes, False, array.shape)]
        holder.arrays += round(weight)
        for block in blocks:
            holder.first = holder.first or block
            holder.keys.append(block.key)
            if block.key not in self.counted:
                self.counted.add(block.key)
                holder.device_bytes += round(weight * block.bytes * block.is_on_device)
                holder.host_bytes += round(weight * block.bytes * (not block.is_on_device))
        if inspector and inspector.has_graph(array):
            holder.with_graph.append(array)
        return inspector.kept_by(array) if inspector else []


@functools.lru_cache(maxsize=MOST_NAMES)
def _has_secret(key: str) -> bool:
    """A server may keep things by its users' tokens."""
    return bool(secrets_in([key]))


def _holds_nothing(value: Any) -> bool:
    kind = type(value)
    if kind in _ATOMS:
        return kind not in (str, bytes) or sys.getsizeof(value) <= LONG_TEXT
    return kind in _SIZED and not value


@functools.cache
def _is_never_followed(kind: type) -> bool:
    return issubclass(kind, _NEVER) or str(getattr(kind, "__module__", "")).startswith("layerprof")


def is_users_class(kind: Any) -> bool:
    file = getattr(sys.modules.get(str(kind.__module__)), "__file__", None)
    return file is not None and not is_in_library(file) and not is_our_file(file)


def _attributes(value: Any, is_class: bool) -> list[tuple[str, object]]:
    """A proxy's own way to give attributes is passed by."""
    try:
        own = vars(value) if is_class else object.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):
        return []
    if type(own) not in (dict, types.MappingProxyType) or len(own) > 4 * MOST_KEYS:
        return []
    return [(key, each) for key, each in list(own.items()) if type(key) is str and not key.startswith("__")]


def _has_limit(value: Any) -> bool:
    """As a deque with a length has, or a buffer that keeps its capacity beside its items."""
    kind: Any = type(value)
    if issubclass(kind, collections.deque):
        return value.maxlen is not None
    # A model or a dataset may have a longest length too.
    if not _is_buffer(kind):
        return False
    return any(type(each) is int and each > 0 and _CAPACITY.fullmatch(key) for key, each in _attributes(value, False))


@functools.cache
def _is_buffer(kind: type) -> bool:
    return any(_BUFFER.search(each.__name__) for each in kind.__mro__)


def _count(hooks: Any) -> int:
    """Global hooks come as a list of their dictionaries."""
    return sum(len(each) if isinstance(each, dict) else 1 for each in hooks)


def _kept_by_function(function: Any) -> list[object]:
    """Without its module's globals."""
    return [*(function.__closure__ or ()), function.__defaults__, function.__kwdefaults__, function.__dict__]


def _kept_by_frame(frame: types.FrameType) -> list[object]:
    """The variables of a function that has ended, as a saved exception has them."""
    shared = {id(frame.f_globals), id(frame.f_builtins), id(frame.f_back)}
    return [each for each in gc.get_referents(frame) if id(each) not in shared]


def _pillow_bytes(pixels: Any) -> int:
    """Pillow pads a pixel of several bands to 4 bytes."""
    width, height = pixels.size
    return int(width * height) * (1 if pixels.mode in ("1", "L", "P") else 2 if pixels.mode.startswith("I;16") else 4)
