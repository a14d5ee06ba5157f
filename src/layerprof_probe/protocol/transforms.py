"""Changes that make another form of a model, and the code that makes them again with no layerprof."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from .notes import Note

#: The setting of a quantiser's Transform that lists the nodes to leave as they are.
IN_FLOAT = "in_float"
#: Each file that a Transform makes has this name, before its suffix.
MODEL_STEM = "model"


@dataclass(frozen=True)
class Transform:
    """It makes a model's file from the one before, or else from the loaded model."""

    #: Whose tools make it, and that runtime's name for it.
    runtime: str
    name: str
    #: Of the file that it makes.
    suffix: str
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Call:
    """The very code that a Transform ran. In it, HERE is the folder of its `files`."""

    function: str
    definition: str
    #: Each as `name=value`. They follow the source and the target.
    arguments: list[str]
    #: The paths of the statistics that it reads.
    files: list[str] = field(default_factory=list)
    #: The modules that the arguments name.
    imports: list[str] = field(default_factory=list)
    #: What a user of its file must know.
    notes: list[Note] = field(default_factory=list)


@dataclass(frozen=True)
class Origin:
    """How a script gets the user's model."""

    #: The body of a function that returns the model, or its file. Empty if only the user can supply it.
    lines: list[str]
    #: Where the model is a file that Transforms can read.
    file: str | None = None
    #: The paths of files that the lines expect in HERE.
    files: list[str] = field(default_factory=list)
