"""A line of code, as a profile names it: from the script's folder, or from a library's own."""

import os
import re
from pathlib import Path

IN_LIBRARY = re.compile(r".*[/\\](?:(?:site|dist)-packages|[Ll]ib[/\\]python3[.\d]*t?)[/\\](.*)")
#: A file that is further than this above the script goes by its name alone, which tells nothing of the machine.
MOST_LEVELS_UP = 2


def shortened(location: str, folder: Path) -> str:
    file, _, line = location.rpartition(":")
    path = Path(file)
    if found := IN_LIBRARY.fullmatch(file):
        path = Path(found[1])
    elif path.is_absolute():
        path = _from_folder(path, folder)
    return f"{path.as_posix()}:{line}"


def _from_folder(file: Path, folder: Path) -> Path:
    file, folder = file.resolve(), folder.resolve()
    for above in [folder, *folder.parents[:MOST_LEVELS_UP]]:
        if file.is_relative_to(above) and len(above.parts) > 2:
            return Path(os.path.relpath(file, folder))
    return file.relative_to(folder) if file.is_relative_to(folder) else Path(file.name)
