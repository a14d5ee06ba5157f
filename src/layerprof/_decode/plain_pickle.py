"""Reads a pickle of plain data. It has none of the instructions that name, call or build anything."""

import io
import pickle
import struct
from typing import Any, ClassVar

from .source import Source

MOST_BYTES = 512 * 2**20
_PLAIN = (
    "PROTO FRAME STOP MARK POP POP_MARK NONE NEWTRUE NEWFALSE INT BININT BININT1 BININT2 LONG1 FLOAT BINFLOAT "
    "UNICODE BINUNICODE SHORT_BINUNICODE SHORT_BINBYTES BINBYTES EMPTY_LIST LIST APPEND APPENDS EMPTY_TUPLE TUPLE "
    "TUPLE1 TUPLE2 TUPLE3 EMPTY_DICT PUT BINPUT LONG_BINPUT MEMOIZE GET BINGET LONG_BINGET"
)
#: Python's own, since the quick one allocates whatever an index in the file asks for.
_Unpickler: Any = pickle._Unpickler


class _Refused(Exception):
    pass


class _Instructions(dict[int, Any]):
    def __missing__(self, code: int) -> Any:
        raise _Refused


def _set_items(unpickler: Any, items: list[Any]) -> None:
    """Hashing a deeply nested key would overflow the stack."""
    if not {str, int}.issuperset(map(type, items[::2])):
        raise _Refused
    dict.update(unpickler.stack[-1], zip(items[::2], items[1::2], strict=True))


def _set_item(unpickler: Any) -> None:
    value, key = unpickler.stack.pop(), unpickler.stack.pop()
    _set_items(unpickler, [key, value])


class _PlainUnpickler(_Unpickler):
    dispatch: ClassVar[_Instructions] = _Instructions(
        {getattr(pickle, name)[0]: _Unpickler.dispatch[getattr(pickle, name)[0]] for name in _PLAIN.split()}
        | {pickle.SETITEM[0]: _set_item, pickle.SETITEMS[0]: lambda own: _set_items(own, own.pop_mark())}
    )


def load(source: Source) -> Any:
    content = bytearray()
    for chunk in source.unpacked():
        content += chunk
        if len(content) > MOST_BYTES:
            raise source.broken("is a pickle of over 512 MiB, which is the limit. Record fewer entries.")
    try:
        return _PlainUnpickler(io.BytesIO(content)).load()
    except _Refused:
        raise source.broken(
            "is a pickle with more than plain data in it, such as the name of a class or a function, so it is not "
            "opened. If it is a model, use layerprof run."
        ) from None
    except (
        pickle.UnpicklingError,
        struct.error,
        EOFError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        OverflowError,
    ):
        raise source.broken("is a pickle that is cut short or damaged. Save it again.") from None
