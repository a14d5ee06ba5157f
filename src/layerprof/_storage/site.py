"""A site's folder, which may also hold the user's files. An inventory there lists the files that are the site's."""

import hashlib
import itertools
import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec

from .._decode.source import Source
from .._model.errors import InputError
from . import guard
from .atomic import replacing_own

INDEX, INVENTORY = "index.html", "assets/layerprof-site.json"
#: An inventory decides what is removed, so it cannot name a file anywhere else.
FileName = Annotated[str, msgspec.Meta(pattern=r"\A([\w.-]+\.html|assets/\w[\w.-]*)\Z")]


class Inventory(msgspec.Struct):
    files: list[FileName] = []
    #: For each address ever given, the source's path and its name. All are digests, since a site is published.
    owners: dict[str, list[str]] = {}


class Site:
    def __init__(self, folder: Path, assets: Collection[str]) -> None:
        """Refuses a folder in which the index or an asset would replace a file that is not the site's."""
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file. Name a folder for a site, or a file that ends in .html.")
        guard.check_folder(folder / "assets", folder)
        self.folder = folder
        self._inventory = _read_inventory(folder)
        self._claimed = [INDEX, *(f"assets/{name}" for name in assets)]
        self._written: list[str] = []
        for name in self._claimed:
            if not self._may_write(name):
                raise InputError(f"Cannot write a site in {folder}: {self._why_kept(name)}")

    def addresses(self, sources: Mapping[str, Path | None]) -> dict[str, str]:
        """A page's file for each source's name. A source keeps its address, and no other ever gets it."""
        keys = {name: [self._path_key(path) if path else "", _digest(name)] for name, path in sources.items()}
        pages = [file for file in self._inventory.files if file.endswith(".html") and self._may_write(file)]
        given: dict[str, str] = {}
        # By path first, since a source's name depends on which others are given with it.
        for part in (0, 1):
            unused = set(pages) - set(given.values())
            by_key = {key: file for file in unused for key in self._inventory.owners.get(_digest(file.lower()), [])}
            given = {name: by_key[keys[name][part]] for name in keys if keys[name][part] in by_key} | given
        taken = {INDEX, *(file.lower() for file in given.values())}
        for name in keys:
            if name not in given:
                given[name] = self._new_address(name, keys[name], taken)
                taken.add(given[name].lower())
        self._inventory.owners |= {_digest(given[name].lower()): list(filter(None, keys[name])) for name in keys}
        self._claimed += given.values()
        return given

    def write(self, name: str, text: str) -> None:
        if not self._written:
            # First, so that what a build that is stopped has written is known to be the site's.
            self._save_inventory([*self._inventory.files, *self._claimed])
        with replacing_own(self.folder / name) as file:
            file.write(text.encode(errors="replace"))
        self._written.append(name)

    def remove_the_rest(self) -> None:
        """The files of an earlier build that this one did not write."""
        for name in set(self._inventory.files) - set(self._written):
            if self._may_write(name):
                (self.folder / name).unlink(missing_ok=True)
        self._save_inventory(self._written)

    def _may_write(self, name: str) -> bool:
        path = self.folder / name
        if not os.path.lexists(path):
            return True
        if name not in self._inventory.files or not path.is_file():
            return False
        # The user may have put a page of their own in its place since.
        return not name.endswith(".html") or _is_site_page(path)

    def _why_kept(self, name: str) -> str:
        path = self.folder / name
        if name == INDEX and path.is_file() and _is_site_page(path):
            return (
                f"it holds an earlier site, whose list of files ({INVENTORY}) is missing or damaged, so they cannot be "
                "told from yours. Delete that site's pages and assets, or name another folder."
            )
        return (
            f"it would replace {path}, which is not part of a site that layerprof wrote. Name another folder, such "
            f"as {self.folder / 'site'}."
        )

    def _new_address(self, source: str, keys: list[str], taken: set[str]) -> str:
        """Safe on any host, and unlike the others even where letter case does not count."""
        plain = re.sub(r"(\.(lprof|json|gz|bz2|xz|zst|zip|txt|csv))+$", "", source)
        stem = re.sub(r"[^\w.-]+", "-", plain)[-60:].strip("-.") or "profile"
        for number in itertools.count(1):
            file = f"{stem}.html" if number == 1 else f"{stem}-{number}.html"
            owner = self._inventory.owners.get(_digest(file.lower()), keys)
            if file.lower() not in taken and set(owner) & set(keys) and self._may_write(file):
                break
        return file

    def _path_key(self, path: Path) -> str:
        """Relative, so that a project can be moved along with its site."""
        try:
            return _digest("path " + os.path.relpath(path, self.folder))
        except ValueError:  # another drive, on Windows
            return _digest(f"path {path}")

    def _save_inventory(self, files: list[str]) -> None:
        with replacing_own(self.folder / INVENTORY) as file:
            file.write(msgspec.json.encode(Inventory(sorted(set(files)), self._inventory.owners), order="sorted"))


def is_web_file(name: str) -> bool:
    """Whether a file in a folder of sources is of a kind that a site has, and so is no source."""
    return name.lower().endswith((".html", ".htm", ".css", ".js", Path(INVENTORY).name))


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def _is_site_page(path: Path) -> bool:
    """And not a report that is one file, as `run` writes beside a profile."""
    source = Source(path)
    return guard.written_as(source) is guard.Output.PAGE and b'href="assets/' in source.magic[:8192]


def _read_inventory(folder: Path) -> Inventory:
    """Empty where it is absent or damaged, so that no file there is replaced."""
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode((folder / INVENTORY).read_bytes(), type=Inventory)
    return Inventory()
