"""A view of the file system in which all changes are made to copies in one folder."""

from __future__ import annotations

import errno
import os
import shutil
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from os import listdir, lstat, readlink, scandir
from typing import Any

MOST_LINKS = 40


class Overlay:
    """Paths are absolute and normal. A path's shadow is the same path below the overlay's folder.

    The caller must see that the functions of `os` are the real ones while a method runs.
    """

    def __init__(self, folder: str, open_folders: Sequence[str]) -> None:
        """In `open_folders`, changes are made for real."""
        self._folder = os.path.abspath(folder)
        self._open = tuple(os.path.join(os.path.abspath(each), "") for each in open_folders)
        #: What has been removed, with all that was below it.
        self._removed: set[str] = set()

    def absolute(self, path: Any) -> str:
        """The script may hold a shadow's path, as from an open file's name."""
        whole = os.path.abspath(os.fsdecode(path))
        if whole == self._folder or whole.startswith(self._folder + os.sep):
            rest = whole[len(self._folder) + 1 :]
            return f"{rest[0]}:{rest[1:]}" if os.name == "nt" else os.sep + rest
        return whole

    def may_change(self, path: Any) -> bool:
        """Whether a change to this very path would leave the user's files alone."""
        whole = os.path.abspath(os.fsdecode(path))
        return whole.startswith(self._folder + os.sep) or self.is_open(whole)

    def is_open(self, path: str) -> bool:
        return (path + os.sep).startswith(self._open)

    def shadow(self, path: str) -> str:
        drive, rest = os.path.splitdrive(path)
        return os.path.join(self._folder, drive.rstrip(":"), rest.lstrip(os.sep))

    def to_read(self, path: str, follows: bool = True) -> str:
        """A folder that is in both places is the real one."""
        if self.is_open(path):
            return path
        shadow = self.shadow(path)
        mode = _mode(shadow)
        if mode is None:
            return shadow if self._is_removed(path) else path
        if stat.S_ISLNK(mode) and follows:
            return self.to_read(self._followed(path), follows=False)
        if stat.S_ISDIR(mode) and not self._is_removed(path) and _mode(path) is not None:
            return path
        return shadow

    def to_write(self, path: str, keeps_content: bool = False, follows: bool = True) -> str:
        if follows and not self.is_open(path):
            path = self._followed(path)
        if self.is_open(path):
            return path
        shadow = self.shadow(path)
        if os.path.isdir(self.to_read(os.path.dirname(path))):
            os.makedirs(os.path.dirname(shadow), exist_ok=True)
        if _mode(shadow) is None and not self._is_removed(path):
            if os.path.isdir(path):
                os.makedirs(shadow)
            elif os.path.isfile(path) and keeps_content:
                shutil.copy2(path, shadow)
            elif os.path.exists(path) and not os.path.isfile(path):
                # A device or a pipe holds nothing to lose.
                return path
        return shadow

    def exists(self, path: str) -> bool:
        return _mode(self.to_read(path, follows=False)) is not None

    def is_changed(self, folder: str) -> bool:
        return not self.is_open(folder) and (bool(self._removed) or _mode(self.shadow(folder)) is not None)

    def entries(self, folder: str) -> list[os.DirEntry[str]]:
        folder = self._followed(folder)
        listdir(self.to_read(folder))
        found = {}
        with suppress(OSError), scandir(self.shadow(folder)) as own:
            found = {entry.name: entry for entry in own}
        real = []
        with suppress(OSError), scandir(folder) as listed:
            real = [entry for entry in listed if not self._is_removed(entry.path)]
        kept = {entry.name: entry for entry in real if entry.name not in found or entry.is_dir()}
        return list({**kept, **{name: entry for name, entry in found.items() if name not in kept}}.values())

    def remove(self, path: str) -> None:
        """With all that is below it."""
        if not self.exists(path):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        own = path if self.is_open(path) else self.shadow(path)
        if (mode := _mode(own)) is not None:
            delete: Callable[[str], None] = shutil.rmtree if stat.S_ISDIR(mode) else os.unlink
            delete(own)
        if _mode(path) is not None:
            self._removed.add(path)

    def move(self, source: str, target: str) -> None:
        if not self.exists(source):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), source)
        if source == target:
            return
        own = self._whole_copy(source)
        new = self.to_write(target, follows=False)
        try:
            os.replace(own, new)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            shutil.move(own, new)
        if _mode(source) is not None:
            self._removed.add(source)

    def _whole_copy(self, path: str) -> str:
        if self.is_open(path):
            return path
        if os.path.islink(path) and _mode(self.shadow(path)) is None:
            os.makedirs(os.path.dirname(self.shadow(path)), exist_ok=True)
            os.symlink(readlink(path), self.shadow(path))
        elif stat.S_ISDIR(_mode(self.to_read(path, follows=False)) or 0):
            for entry in self.entries(path):
                self._whole_copy(os.path.join(path, entry.name))
        return self.to_write(path, keeps_content=True, follows=False)

    def _followed(self, path: str) -> str:
        """A link that the script made may lead to a real file."""
        for _ in range(MOST_LINKS):
            link = self.to_read(path, follows=False)
            if self.is_open(path) or not stat.S_ISLNK(_mode(link) or 0):
                break
            path = self.absolute(os.path.join(os.path.dirname(path), readlink(link)))
        return path

    def _is_removed(self, path: str) -> bool:
        while self._removed:
            if path in self._removed:
                return True
            path, name = os.path.split(path)
            if not name:
                break
        return False


def _mode(path: str) -> int | None:
    try:
        return lstat(path).st_mode
    except (OSError, ValueError):
        return None
