"""Whatever a model returns, as named NumPy arrays."""

from __future__ import annotations

import dataclasses
import enum
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MemberDescriptorType
from typing import Any

import numpy as np

from ...protocol.values import unreadable
from ..base import Arrays

#: What lies deeper than this, or beyond this many containers, counts as unreadable.
MOST_DEPTH, MOST_CONTAINERS = 32, 100_000
#: How exporters name the tensors of a language model's KV cache.
_CACHE_NAME = re.compile(r"present(_key_values)?\.\d+\.(\w+\.)?(key|value)")
_NUMBERS = (bool, int, float, complex, np.number, np.bool_)


def read(
    result: Any,
    convert: Callable[[Any], Any] = lambda value: value,
    is_kept: Callable[[Any], bool] = lambda value: False,
) -> Arrays:
    """Each value under a name for where it is, such as `boxes.0`, in the model's own order. None is no output.

    `convert` sees each value first, and turns a runtime's own tensors into arrays. Those that are `is_kept` stay as
    they are, for a runtime whose tensors have no values yet.
    """
    reader = _Reader(convert, is_kept)
    reader.add("", result, ())
    return reader.found


def of_graph(named: Iterable[tuple[str, Any]], convert: Callable[[Any], Any] = lambda value: value) -> Arrays:
    """A KV cache is state, and no output, unless it is all that the graph gives."""
    every = dict(named)
    return read({name: value for name, value in every.items() if not _CACHE_NAME.fullmatch(name)} or every, convert)


class _Reader:
    def __init__(self, convert: Callable[[Any], Any], is_kept: Callable[[Any], bool]) -> None:
        self._convert, self._is_kept = convert, is_kept
        self._containers = 0
        self.found: Arrays = {}

    def add(self, name: str, given: Any, around: tuple[int, ...]) -> None:
        """`around` has the ids of the containers that it lies in. One that holds itself is read once."""
        if id(given) in around:
            return
        try:
            value = self._convert(given)
            if value is None:
                return
            array = value if self._is_kept(value) else _as_array(value)
            items = _items(value) if array is None else None
        except MemoryError:
            raise
        except Exception:
            # Reading runs the code of the value's own class.
            array = items = None
        if array is not None:
            self._put(name, array)
        elif items is None or len(around) >= MOST_DEPTH or self._containers >= MOST_CONTAINERS:
            self._put(name, unreadable(type(given).__name__))
        else:
            self._containers += 1
            for key, item in items:
                self.add(f"{name}.{key}" if name else str(key), item, (*around, id(given)))

    def _put(self, name: str, array: Any) -> None:
        name = name or "output"
        # The keys 1 and "1" give one name.
        while name in self.found:
            name += "'"
        self.found[name] = array


def _as_array(value: Any) -> Any | None:
    """None for what is not one array."""
    if isinstance(value, enum.Enum):
        return _as_array(value.value)
    if isinstance(value, (str, bytes, *_NUMBERS)):
        return _plain(np.array(value))
    if isinstance(value, (set, frozenset)):
        return _from_list(sorted(value))
    if isinstance(value, (list, range)):
        return _from_list(list(value))
    if isinstance(value, (type, Mapping)):
        return None
    # SciPy's sparse matrices.
    if hasattr(value, "toarray"):
        return _plain(np.array(value.toarray()))
    if hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
        return _plain(np.asarray(value).copy())
    return None


def _plain(array: Any) -> Any | None:
    """Real numbers, booleans or Unicode. A complex number is a last axis of two."""
    kind = array.dtype.kind
    # bfloat16 and its like, which a .npy file cannot hold.
    if array.dtype.type.__module__ == "ml_dtypes":
        return array.astype(np.float32)
    if kind in "fiubU":
        return array
    if kind == "c":
        return np.stack([array.real, array.imag], -1)
    if kind in "mM":
        return array.astype(str)
    if kind not in "OST":
        return None
    items = array.ravel().tolist()
    if all(isinstance(item, (str, bytes)) for item in items):
        texts = [item.decode(errors="backslashreplace") if isinstance(item, bytes) else item for item in items]
        return np.array(texts, str).reshape(array.shape)
    if all(isinstance(item, _NUMBERS) for item in items):
        numbers = np.array(items).reshape(array.shape)
        # Whole numbers beyond 64 bits.
        return numbers.astype(str) if numbers.dtype.kind == "O" else _plain(numbers)
    return None


def _from_list(items: list[Any]) -> Any | None:
    """Numbers or texts, in rows of equal length, are one array."""
    shape, level = [len(items)], items
    while level and all(isinstance(each, (list, tuple)) for each in level) and len(shape) < MOST_DEPTH:
        if len({len(each) for each in level}) > 1 or any(each is items for each in level):
            return None
        shape.append(len(level[0]))
        level = [item for each in level for item in each]
    if not level:
        return np.empty(shape)
    if not all(isinstance(each, (str, bytes, *_NUMBERS)) for each in level):
        return None
    return _plain(np.array(level, object).reshape(shape))


def _items(value: Any) -> list[tuple[Any, Any]] | None:
    """None for what is no container."""
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return list(zip(value._fields, value))
    if isinstance(value, np.ndarray) and value.dtype.names:
        return [(name, value[name]) for name in value.dtype.names]
    if isinstance(value, np.ndarray) and value.dtype.kind == "O":
        return list(enumerate(value.ravel()))
    if isinstance(value, Sequence):
        return list(enumerate(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value)]
    if callable(value):
        return None
    return _attributes(value) or None


def _attributes(value: Any) -> list[tuple[str, Any]]:
    found = dict(getattr(value, "__dict__", {}))
    for kind in reversed(type(value).__mro__):
        if "__slots__" in vars(kind):
            slots = [name for name, member in vars(kind).items() if isinstance(member, MemberDescriptorType)]
            found.update((name, getattr(value, name, None)) for name in slots)
    return list(found.items())
