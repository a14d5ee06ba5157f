"""The one store: what was measured or built, in the user's cache, under a key. It never holds examples or outputs."""

import os
import secrets
from collections.abc import Collection
from contextlib import suppress

import platformdirs

#: Beyond this, the entries that were used longest ago are removed.
MOST_BYTES = 4 * 2**30


class Store:
    """A store that cannot be written, or is written twice at once, only costs another measurement."""

    def __init__(self, most_bytes: int = MOST_BYTES) -> None:
        self._folder, self._most_bytes = platformdirs.user_cache_path("layerprof") / "store", most_bytes

    def read(self, key: str) -> bytes | None:
        try:
            content = (self._folder / key).read_bytes()
        except OSError:
            return None
        self._touch(key)
        return content

    def write(self, key: str, content: bytes) -> None:
        partial = self._folder / f"{key}.{secrets.token_hex(4)}.partial"
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            partial.write_bytes(content)
            partial.replace(self._folder / key)
            self._trim(keeping=[key])

    def remove(self, key: str) -> None:
        with suppress(OSError):
            (self._folder / key).unlink()

    def _touch(self, key: str) -> None:
        with suppress(OSError):
            os.utime(self._folder / key)

    def _trim(self, keeping: Collection[str]) -> None:
        newest_first = sorted(self._folder.iterdir(), key=lambda entry: entry.stat().st_mtime_ns, reverse=True)
        total = 0
        for entry in newest_first:
            total += entry.stat().st_size
            if total > self._most_bytes and entry.name not in keeping:
                entry.unlink()
