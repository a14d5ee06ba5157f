"""What a probe that stays alive is asked, and what it answers. Each message is one line of JSON."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from .memory import Memory
from .messages import Machine

#: Begins each line that the probe writes for layerprof, since Python may print others as it starts.
MARK = "layerprof:"
#: The command that lets a probe go on after it has paused.
RESUME = "resume"


class FailureKind(str, Enum):
    #: The request was at fault, and not the model.
    REFUSED = "refused"
    RAISED = "raised"
    OUT_OF_MEMORY = "out-of-memory"
    TIMED_OUT = "timed-out"
    #: Its process ended, by itself or by a signal.
    DIED = "died"


@dataclass(frozen=True)
class Failure:
    kind: FailureKind
    #: What went wrong, in a line.
    reason: str
    #: The model's own traceback or output.
    details: str = ""
    #: Where an allocation failed, and who held the rest.
    memory: Memory | None = None


class Event(str, Enum):
    PROGRESS = "progress"
    #: It has had its turn, and waits for RESUME.
    PAUSED = "paused"
    ANSWER = "answer"
    FAILURE = "failure"


@dataclass(frozen=True)
class Message:
    event: Event
    content: Any = None


@dataclass(frozen=True)
class Loaded:
    runtime: str
    #: Whether its runtime can be given another model's inputs, and gives its outputs.
    has_values: bool
    #: The most memory that its process has held so far, where the system says.
    peak_bytes: int | None


@dataclass(frozen=True)
class Wants:
    """What is known of a model's real inputs before it is loaded."""

    #: Where its processor is, as --processor would name it.
    processor: str | None = None
    #: The one length of text that it takes.
    fixed_tokens: int | None = None


@dataclass(frozen=True)
class Environment:
    """What a measurement depends on besides the user's own files."""

    machine: Machine
    #: What tells machines with one processor's name apart: its features, the memory and any GPUs.
    hardware: list[str]
    #: The version of each installed distribution, by its normalised name.
    packages: dict[str, str]
    #: Of a model on the Hub.
    commit: str | None = None


@dataclass(frozen=True)
class Dependencies:
    """What loading a model drew on."""

    #: The modules that it imported and the files that it read, other than installed ones.
    files: list[str] = field(default_factory=list)
    #: The normalised names of the distributions that it imported.
    packages: list[str] = field(default_factory=list)
