"""A site's folder, which may also hold the user's files. A ledger there lists the files that are the site's."""

import base64
import gzip
import hashlib
import itertools
import os
import re
import zlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated
from urllib.parse import unquote

import msgspec

from .._decode.source import Source
from .._model.errors import InputError
from . import guard
from .atomic import replacing_own

INDEX, LEDGER = "index.html", "assets/layerprof-site.json"
_ASSETS_OF_0_1 = ["assets/report.css", "assets/libraries.js", "assets/report.js"]
#: A ledger decides what is removed, so it cannot name a file anywhere else.
FileName = Annotated[str, msgspec.Meta(pattern=r"\A([\w.-]+\.html|assets/\w[\w.-]*)\Z")]


class Ledger(msgspec.Struct):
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
        self._ledger = _read_ledger(folder) or _ledger_of_0_1(folder)
        self._claimed = [INDEX, *(f"assets/{name}" for name in assets)]
        self._written: list[str] = []
        for name in self._claimed:
            if not self._may_write(name):
                raise InputError(
                    f"Cannot write a site in {folder}: it would replace {folder / name}, which is not part of a site "
                    f"that layerprof wrote. Name another folder, such as {folder / 'site'}."
                )

    def addresses(self, sources: Mapping[str, Path | None]) -> dict[str, str]:
        """A page's file for each source's name. A source keeps its address, and no other ever gets it."""
        keys = {name: [self._path_key(path) if path else "", _digest(name)] for name, path in sources.items()}
        pages = [file for file in self._ledger.files if file.endswith(".html") and self._may_write(file)]
        given: dict[str, str] = {}
        # By path first, since a source's name depends on which others are given with it.
        for part in (0, 1):
            unused = set(pages) - set(given.values())
            by_key = {key: file for file in unused for key in self._ledger.owners.get(_digest(file.lower()), [])}
            given = {name: by_key[keys[name][part]] for name in keys if keys[name][part] in by_key} | given
        taken = {INDEX, *(file.lower() for file in given.values())}
        for name in keys:
            if name not in given:
                given[name] = self._new_address(name, keys[name], taken)
                taken.add(given[name].lower())
        self._ledger.owners |= {_digest(given[name].lower()): list(filter(None, keys[name])) for name in keys}
        self._claimed += given.values()
        return given

    def write(self, name: str, text: str) -> None:
        if not self._written:
            # First, so that what a build that is stopped has written is known to be the site's.
            self._save_ledger([*self._ledger.files, *self._claimed])
        with replacing_own(self.folder / name) as file:
            file.write(text.encode(errors="replace"))
        self._written.append(name)

    def remove_the_rest(self) -> None:
        """The files of an earlier build that this one did not write."""
        for name in set(self._ledger.files) - set(self._written):
            if self._may_write(name):
                (self.folder / name).unlink(missing_ok=True)
        self._save_ledger(self._written)

    def _may_write(self, name: str) -> bool:
        path = self.folder / name
        if not os.path.lexists(path):
            return True
        if name not in self._ledger.files or not path.is_file():
            return False
        # The user may have put a page of their own in its place since.
        return not name.endswith(".html") or _is_site_page(path)

    def _new_address(self, source: str, keys: list[str], taken: set[str]) -> str:
        """Safe on any host, and unlike the others even where letter case does not count."""
        plain = re.sub(r"(\.(lprof|json|gz|bz2|xz|zst|zip|txt|csv))+$", "", source)
        stem = re.sub(r"[^\w.-]+", "-", plain)[-60:].strip("-.") or "profile"
        for number in itertools.count(1):
            file = f"{stem}.html" if number == 1 else f"{stem}-{number}.html"
            owner = self._ledger.owners.get(_digest(file.lower()), keys)
            if file.lower() not in taken and set(owner) & set(keys) and self._may_write(file):
                break
        return file

    def _path_key(self, path: Path) -> str:
        """Relative, so that a project can be moved along with its site."""
        try:
            return _digest("path " + os.path.relpath(path, self.folder))
        except ValueError:  # another drive, on Windows
            return _digest(f"path {path}")

    def _save_ledger(self, files: list[str]) -> None:
        with replacing_own(self.folder / LEDGER) as file:
            file.write(msgspec.json.encode(Ledger(sorted(set(files)), self._ledger.owners), order="sorted"))


def is_web_file(name: str) -> bool:
    """Whether a file in a folder of sources is of a kind that a site has, and so is no source."""
    return name.lower().endswith((".html", ".htm", ".css", ".js", Path(LEDGER).name))


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def _is_site_page(path: Path) -> bool:
    """And not a report that is one file, as `run` writes beside a profile."""
    source = Source(path)
    return guard.written_as(source) is guard.Output.PAGE and b'href="assets/' in source.magic[:8192]


def _read_ledger(folder: Path) -> Ledger | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode((folder / LEDGER).read_bytes(), type=Ledger)
    return None


class _Column(msgspec.Struct):
    name: str
    values: list[object]


class _Grid(msgspec.Struct):
    columns: list[_Column]
    links: list[str]


def _ledger_of_0_1(folder: Path) -> Ledger:
    """layerprof 0.1 kept no ledger, but the first table of its index has each source and its page."""
    if not (folder / INDEX).is_file() or not _is_site_page(folder / INDEX):
        return Ledger()
    ledger = Ledger([INDEX, *_ASSETS_OF_0_1])
    packed = re.search(rb'class="grid" data-packed="([^"]*)"', (folder / INDEX).read_bytes())
    with suppress(ValueError, OSError, EOFError, zlib.error, msgspec.DecodeError):
        grid = msgspec.json.decode(gzip.decompress(base64.b64decode(packed[1] if packed else b"")), type=_Grid)
        sources = [value for column in grid.columns if column.name == "source" for value in column.values]
        for source, link in zip(sources, grid.links, strict=True):
            file = msgspec.convert(unquote(link), FileName)
            ledger.files.append(file)
            ledger.owners[_digest(file.lower())] = [_digest(str(source))]
    return ledger
