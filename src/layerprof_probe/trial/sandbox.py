"""Sends what a script writes to an overlay. A write from Python that gets past that is refused."""

from __future__ import annotations

import builtins
import errno
import functools
import io
import linecache
import multiprocessing.spawn
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ..loading.imports import when_imported
from ..runtimes import specs
from ..runtimes.base import NativeFile
from ..script.patching import Function, called_when_unpickled
from .overlay import Overlay

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_READERS = ("stat", "access", "chdir", "listxattr", "getxattr")
_CHANGERS = ("chmod", "chown", "utime", "truncate", "setxattr", "removexattr")
#: Python's audit events that change a file, with the places of the arguments that they change.
_EVENTS = {
    **{f"os.{name}": (0,) for name in (*_CHANGERS, "mkdir", "remove", "rmdir")},
    "os.rename": (0, 1),
    "os.link": (0, 1),
    "os.symlink": (1,),
}
_NATIVE = (
    NativeFile("safetensors", "serialize_file", 1, "filename"),
    NativeFile("safetensors", "safe_open", 0, "filename", only_reads=True),
    NativeFile("sqlite3.dbapi2", "connect", 0, "database", updates=True),
    NativeFile("h5py._hl.files", "make_fid", 0, "name", mode_at=1),
    NativeFile("cv2", "imwrite", 0, "filename"),
    NativeFile("cv2", "VideoWriter", 0, "filename"),
    NativeFile("pyarrow.parquet", "write_table", 1, "where"),
)


def hold_back_writes(folder: str) -> None:
    """For the rest of the process's life, and in the processes that `multiprocessing` starts."""
    Sandbox(Path(folder)).start()


class Sandbox:
    def __init__(self, folder: Path) -> None:
        self._folder, self._temporary = folder, str(folder / "tmp")
        caches = [each for spec in specs() for each in spec.cache_folders()]
        own = [str(each) for each in (folder, folder.resolve())]
        self._overlay = Overlay(str(folder.resolve() / "files"), [*own, "/dev/fd", "/proc", *caches])
        self._thread = threading.local()
        self._for_good = ExitStack()

    def start(self) -> None:
        os.makedirs(self._temporary, exist_ok=True)
        sys.dont_write_bytecode = True
        # Its trial of each folder would otherwise go to the overlay.
        tempfile.gettempdir()
        self._patch(builtins, "open", self._open)
        io.open = builtins.open
        for name in _READERS:
            self._patch(os, name, self._read)
        for name in _CHANGERS:
            self._patch(os, name, self._change)
        handlers: dict[str, Function] = {
            **dict.fromkeys(("lstat", "readlink"), functools.partial(self._read, follows=False)),
            **dict.fromkeys(("remove", "unlink"), self._remove_file),
            **dict.fromkeys(("rename", "replace"), self._move),
            "open": self._open_descriptor,
            "mkdir": self._make_folder,
            "rmdir": self._remove_folder,
            "symlink": self._make_link,
            "link": self._copy,
            "listdir": self._list,
            "scandir": self._scan,
        }
        for name, handler in handlers.items():
            self._patch(os, name, handler)
        self._patch(shutil, "rmtree", self._remove_tree)
        # Each formatted stack looks at its source files, which would cost more through the overlay.
        self._patch(linecache, "checkcache", lambda original, *args, **kwargs: original(*args, **kwargs))
        self._patch_temporary_files()
        self._patch_spawning()
        for native in (*_NATIVE, *(each for spec in specs() for each in spec.native_files)):
            self._for_good.enter_context(when_imported(native.module, functools.partial(self._patch_native, native)))
        sys.addaudithook(self._audit)

    def _patch(self, owner: Any, name: str, handler: Function) -> None:
        """A handler is given the original function, and within it every function is the original."""
        original, thread = getattr(owner, name, None), self._thread
        if original is None:
            return

        def call(*args: Any, **kwargs: Any) -> Any:
            is_relative = any(kwargs.get(each) is not None for each in ("dir_fd", "src_dir_fd", "dst_dir_fd"))
            if is_relative or getattr(thread, "is_ours", False):
                return original(*args, **kwargs)
            thread.is_ours = True
            try:
                return handler(original, *args, **kwargs)
            finally:
                thread.is_ours = False

        replacement = _Builtin(original, call)
        setattr(owner, name, replacement)
        for able in (os.supports_follow_symlinks, os.supports_fd, os.supports_dir_fd):
            if original in able:
                able.add(replacement)

    def _readable(self, path: Any, follows: bool = True) -> Any:
        """The same object, unless it must lead elsewhere."""
        if not _is_path(path):
            return path
        found = self._overlay.to_read(self._overlay.absolute(path), follows)
        return path if found == os.path.abspath(os.fsdecode(path)) else found

    def _writable(self, path: Any, keeps_content: bool, follows: bool = True) -> Any:
        return self._overlay.to_write(self._overlay.absolute(path), keeps_content, follows) if _is_path(path) else path

    def _open(self, original: Function, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("opener") or len(args) > 5:
            # It will call `os.open`, or else be audited.
            self._thread.is_ours = False
            return original(file, mode, *args, **kwargs)
        writes = not set(mode).isdisjoint("wax+")
        target = self._writable(file, "w" not in mode) if writes else self._readable(file)
        return original(target, mode, *args, **kwargs)

    def _open_descriptor(self, original: Function, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
        target = self._writable(path, not flags & os.O_TRUNC) if flags & _WRITING else self._readable(path)
        return original(target, flags, *args, **kwargs)

    def _read(self, original: Function, path: Any = None, *args: Any, follows: bool = True, **kwargs: Any) -> Any:
        return original(self._readable(path, follows and kwargs.get("follow_symlinks", True)), *args, **kwargs)

    def _change(self, original: Function, path: Any, *args: Any, **kwargs: Any) -> Any:
        return original(self._writable(path, True, kwargs.get("follow_symlinks", True)), *args, **kwargs)

    def _make_folder(self, original: Function, path: Any, *args: Any, **kwargs: Any) -> Any:
        self._check_is_new(path)
        return original(self._writable(path, False), *args, **kwargs)

    def _make_link(self, original: Function, src: Any, dst: Any, *args: Any, **kwargs: Any) -> Any:
        self._check_is_new(dst)
        return original(src, self._writable(dst, False, follows=False), *args, **kwargs)

    def _copy(self, original: Function, src: Any, dst: Any, **kwargs: Any) -> None:
        """Through a hard link, the real file could be written."""
        self._check_is_new(dst)
        shutil.copy2(self._readable(src), self._writable(dst, False))

    def _check_is_new(self, path: Any) -> None:
        if self._overlay.exists(self._overlay.absolute(path)):
            raise _error(errno.EEXIST, path)

    def _remove_file(self, original: Function, path: Any, **kwargs: Any) -> None:
        seen = self._readable(path, follows=False)
        if os.path.isdir(seen) and not os.path.islink(seen):
            raise _error(errno.EISDIR, path)
        self._overlay.remove(self._overlay.absolute(path))

    def _remove_folder(self, original: Function, path: Any, **kwargs: Any) -> None:
        if self._overlay.entries(self._overlay.absolute(path)):
            raise _error(errno.ENOTEMPTY, path)
        self._overlay.remove(self._overlay.absolute(path))

    def _remove_tree(self, original: Function, path: Any, ignore_errors: bool = False, *_: Any, **kwargs: Any) -> None:
        whole = self._overlay.absolute(path)
        if self._overlay.exists(whole) or not (ignore_errors or any(kwargs.values())):
            self._overlay.remove(whole)

    def _move(self, original: Function, src: Any, dst: Any, **kwargs: Any) -> None:
        self._overlay.move(self._overlay.absolute(src), self._overlay.absolute(dst))

    def _list(self, original: Function, path: Any = None) -> Any:
        entries = self._entries(path)
        return original(path) if entries is None else [entry.name for entry in entries]

    def _scan(self, original: Function, path: Any = None) -> Any:
        entries = self._entries(path)
        return original(path) if entries is None else _Listing([_Entry(each, path) for each in entries])

    def _entries(self, path: Any) -> list[os.DirEntry[str]] | None:
        """None where the real folder will do."""
        if isinstance(path, (int, bytes)) or path == "":
            return None
        folder = self._overlay.absolute(path or ".")
        return self._overlay.entries(folder) if self._overlay.is_changed(folder) else None

    def _patch_temporary_files(self) -> None:
        """They must really be where their names say, since sockets and native code use them."""
        original = tempfile._sanitize_params  # type: ignore[attr-defined]

        def in_own_folder(prefix: Any, suffix: Any, folder: Any) -> Any:
            is_bytes = isinstance(prefix, bytes) or isinstance(suffix, bytes)
            return original(prefix, suffix, self._temporary if folder is None and not is_bytes else folder)

        tempfile._sanitize_params = in_own_folder  # type: ignore[attr-defined]

    def _patch_spawning(self) -> None:
        """A spawned process unpickles this before it imports the script again."""
        original = multiprocessing.spawn.get_preparation_data
        first = called_when_unpickled(hold_back_writes, str(self._folder))
        multiprocessing.spawn.get_preparation_data = lambda name: {**original(name), "layerprof": first}

    def _patch_native(self, native: NativeFile) -> None:
        def redirected(original: Function, *args: Any, **kwargs: Any) -> Any:
            mode = "" if native.mode_at is None else args[native.mode_at]
            listed = list(args)
            holder: Any = listed if len(args) > native.place else kwargs
            key: Any = native.place if holder is listed else native.keyword
            path: Any = holder[key] if holder is listed else kwargs.get(key)
            if _is_path(path) and os.fsdecode(path) != ":memory:":
                # SQLite takes an address too.
                start, name, end = _parts_of_address(os.fsdecode(path))
                only_reads = native.only_reads or mode == "r"
                found = self._readable(name) if only_reads else self._writable(name, native.updates or mode > "")
                holder[key] = os.fsencode(found) if isinstance(path, bytes) else f"{start}{found}{end}"
            self._thread.is_ours = False
            return original(*listed, **kwargs)

        *owners, name = native.name.split(".")
        owner = functools.reduce(getattr, owners, sys.modules[native.module])
        package, original = sys.modules[native.module.partition(".")[0]], getattr(owner, name, None)
        self._patch(owner, name, redirected)
        if original is not None and vars(package).get(name) is original:
            setattr(package, name, getattr(owner, name))

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        places = _EVENTS.get(event)
        if event == "open" and args[2] & _WRITING:
            places = (0,)
        if not places or getattr(self._thread, "is_ours", False):
            return
        for path in (args[place] for place in places):
            if _is_path(path) and not self._overlay.may_change(path) and os.fsdecode(path) != os.devnull:
                raise PermissionError(
                    errno.EACCES, "A trial may not change this, and cannot hold the change back", path
                )


class _Builtin:
    """Unlike a function, it does not become a method when a class keeps it."""

    def __init__(self, original: Function, call: Function) -> None:
        self._call = call
        self.__wrapped__, self.__name__, self.__module__ = original, original.__name__, original.__module__
        self.__qualname__, self.__doc__ = original.__qualname__, original.__doc__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __get__(self, instance: Any, owner: Any = None) -> Callable[..., Any]:
        is_method = instance is not None and hasattr(self.__wrapped__, "__code__")
        return functools.partial(self, instance) if is_method else self

    def __reduce__(self) -> str:
        return self.__qualname__


class _Entry:
    """A folder's entry, under the path by which the script asked for the folder."""

    def __init__(self, entry: os.DirEntry[str], folder: Any) -> None:
        self._entry, self.path = entry, os.path.join(folder or ".", entry.name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._entry, name)

    def __fspath__(self) -> str:
        return str(self.path)


class _Listing(ExitStack):
    def __init__(self, entries: list[_Entry]) -> None:
        super().__init__()
        self._entries = iter(entries)

    def __iter__(self) -> Iterator[_Entry]:
        return self

    def __next__(self) -> _Entry:
        return next(self._entries)


def _is_path(value: Any) -> bool:
    return isinstance(value, (str, bytes, os.PathLike)) and bool(os.fspath(value))


def _parts_of_address(text: str) -> tuple[str, str, str]:
    if not text.startswith("file:"):
        return "", text, ""
    name, mark, options = text.removeprefix("file:").partition("?")
    return "file:", name, mark + options


def _error(number: int, path: Any) -> OSError:
    return OSError(number, os.strerror(number), os.fspath(path))
