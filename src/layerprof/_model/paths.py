"""The user's paths, in files that others may see."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

#: At the start of a setting or of its value, on any system.
_ABSOLUTE_FOLDER = re.compile(r"""(?:^|[='"])((?:/|[A-Za-z]:\\)[^='"]*)[/\\][^/\\]+""")


def in_project(value: Any) -> Any:
    """A setting, with any path within the working folder made relative to that."""
    if isinstance(value, list):
        return [in_project(each) for each in value]
    prefix = re.escape(f"{Path.cwd()}{os.sep}")
    return re.sub(rf"(^|=){prefix}(?=.)", r"\1", value) if isinstance(value, str) else value


def absolute_folders(values: Iterable[Any]) -> set[str]:
    """Those of the paths among settings, each with its last separator."""
    texts = (str(each) for value in values for each in (value if isinstance(value, list) else [value]))
    return {
        found[0][found.start(1) - found.start() : found.end(1) - found.start() + 1]
        for text in texts
        for found in _ABSOLUTE_FOLDER.finditer(text)
    }
