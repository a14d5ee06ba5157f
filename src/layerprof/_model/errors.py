"""The two ways in which a command fails. Each message names the cause and the remedy."""

import difflib
from collections.abc import Iterable

from layerprof_probe.protocol.commands import Failure, FailureKind


class _Error(Exception):
    _USUAL_KIND: FailureKind

    def __init__(self, message: str, failure: Failure | None = None) -> None:
        """`failure` is what the probe reported, where it did."""
        self.message, self.failure = message, failure or Failure(self._USUAL_KIND, message)
        super().__init__("\n".join(filter(None, [self.failure.details, message])))


class InputError(_Error):
    """The request, or a file that it names, is at fault."""

    _USUAL_KIND = FailureKind.REFUSED


class ModelError(_Error):
    """The model raised, crashed, ran out of memory or passed its time limit."""

    _USUAL_KIND = FailureKind.RAISED


class MissingData(InputError):
    """A profile lacks what a table needs. The message says how to capture it."""


def readable(name: str) -> str:
    """A file's name, or text that has one, with any byte that is not UTF-8 written as an escape, such as \\xe9."""
    try:
        return name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    except UnicodeEncodeError:
        return name.encode(errors="backslashreplace").decode()


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    """An error for a name that is not among the known ones, with the closest suggested."""
    choices = list(known)
    close = difflib.get_close_matches(name, choices, n=1)
    hint = f" Did you mean {close[0]}?" if close else ""
    return InputError(f"There is no {what} {name}.{hint} The choices are: {', '.join(choices)}.")
