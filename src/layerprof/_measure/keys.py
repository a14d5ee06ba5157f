"""Keys, under which a result is reused: they cover its content, and the software and the machine that made it."""

import functools
import hashlib
import json
import os
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from layerprof_probe.protocol.commands import Dependencies, Environment

_CODE_SUFFIXES = (".py", ".so", ".pyd")
_FILE, _PACKAGE = "file:", "package:"


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


def content_digest(file: Path) -> str:
    """Empty for a file that is gone."""
    try:
        status = file.stat()
        return _content_digest(file, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    except OSError:
        return ""


@functools.cache
def _content_digest(file: Path, version: tuple[int, ...]) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def conditions(environment: Environment, used: Dependencies, homes: Sequence[Path]) -> dict[str, str]:
    """All that a measurement depended on, beyond its model's file and its options.

    `homes` are the folders of the user's own files. Paths are relative to the first.
    """
    packages = [_PACKAGE + name for name in used.packages if name in environment.packages]
    files = [_FILE + os.path.relpath(file, homes[0].resolve()) for file in used.files if _counts(Path(file), homes)]
    return {name: _value(name, environment, homes[0]) for name in ("machine", "commit", *packages, *files)}


def still_hold(earlier: Mapping[str, str], environment: Environment, home: Path) -> bool:
    return bool(earlier) and all(_value(name, environment, home) == value for name, value in earlier.items())


def _value(name: str, environment: Environment, home: Path) -> str:
    if name.startswith(_FILE):
        return content_digest(home.resolve() / name.removeprefix(_FILE))[:12]
    if name.startswith(_PACKAGE):
        return environment.packages.get(name.removeprefix(_PACKAGE), "")
    if name == "commit":
        return environment.commit or ""
    return digest(asdict(environment.machine), environment.hardware)


def _counts(file: Path, homes: Collection[Path]) -> bool:
    """Elsewhere, frameworks read the system's files and write code of their own, which differ from run to run."""
    if any(file.is_relative_to(home.resolve()) for home in homes):
        return True
    return file.suffix in _CODE_SUFFIXES and not file.is_relative_to(Path(tempfile.gettempdir()).resolve())
