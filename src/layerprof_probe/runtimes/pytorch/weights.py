"""Puts a checkpoint's weights into a model, or says how the two differ."""

from __future__ import annotations

import re
from collections import Counter, OrderedDict
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from ...protocol.errors import Refusal
from ...protocol.notes import Note
from . import checkpoints, huggingface, tensors
from .notes import weights_loaded

#: What torch.compile and other wrappers put into keys, at any depth.
_WRAPPERS = re.compile(r"(?<![^.])(_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\.")
MOST_NAMED = 3


@dataclass(frozen=True)
class Match:
    """A part of a checkpoint, as the state of one model."""

    #: The key that it is nested under, and the prefix of its own keys. Either may be empty.
    place: str
    prefix: str
    #: By the model's names.
    state: dict[str, Any]
    #: Keys without the prefix.
    outside: list[str]
    #: How many of the model's tensors it has, in the right shape.
    fitting: int


def load(model: Any, file: Path, notes: list[Note]) -> None:
    model = getattr(model, "_orig_mod", model)
    if isinstance(model, torch.nn.DataParallel):
        model = model.module
    own = model.state_dict(keep_vars=True)
    found = matches(model, file)
    state, done = found[0].state, _steps(found[0], found)
    if not state.keys() <= own.keys() and (renamed := huggingface.renamed(model, state)):
        state = renamed
        done.append("under the names that transformers gives them")
    tied = _put(model, state, own, file)
    if tied:
        done.append(f"with {_first(tied)} tied to others")
    if converted := _converted(state, own):
        done.append(f"converted from {converted}")
    notes.append(weights_loaded(len(state), file.name, done))


def matches(model: Any, file: Path) -> list[Match]:
    """The best comes first."""
    own = model.state_dict(keep_vars=True)
    found = [
        _match(place, prefix, saved, own)
        for place, saved in checkpoints.state_dicts(file).items()
        for prefix in _prefixes(saved, own)
    ]
    return sorted(found, key=lambda match: -match.fitting)


def keep(model: Any, cleanup: ExitStack) -> None:
    """The user's own model gets its weights back."""
    saved = model.state_dict()
    for key, value in list(saved.items()):
        if is_lazy(value):
            del saved[key]
        elif isinstance(value, torch.Tensor):
            saved[key] = value.to("cpu", copy=True)
    cleanup.callback(model.load_state_dict, saved, strict=False)


def _plain(key: str) -> str:
    return _WRAPPERS.sub("", key)


def _prefixes(saved: Collection[str], own: Collection[str]) -> list[str]:
    """Those whose removal gives the most of the model's names: none, `module.`, or Lightning's `model.`."""
    wanted = set(map(_plain, own))
    counts: Counter[str] = Counter()
    for key in saved:
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", key))):
            if _plain(key[start:]) in wanted and not _WRAPPERS.match(key, start):
                counts[key[:start]] += 1
    most = max(counts.values(), default=0)
    # A few names fit by chance, as `0.weight` does within any block.
    if 2 * most < min(len(own), len(saved)):
        return [""]
    return sorted((prefix for prefix, count in counts.items() if count == most), key=bool) or [""]


def _match(place: str, prefix: str, saved: Mapping[str, Any], own: Mapping[str, Any]) -> Match:
    names = {_plain(key): key for key in own}
    inside = {key[len(prefix) :]: value for key, value in saved.items() if key.startswith(prefix)}
    state = {
        names.get(_plain(key), key): value
        for key, value in inside.items()
        # Scripts save an epoch or a score beside the weights.
        if isinstance(value, torch.Tensor) or _plain(key) in names
    }
    fitting = sum(key in own and _fits(value, own[key]) for key, value in state.items())
    return Match(place, prefix, state, [key for key in saved if not key.startswith(prefix)], fitting)


def _fits(saved: Any, own: Any) -> bool:
    """A lazy weight takes the checkpoint's shape, and a module's extra state has none."""
    if not isinstance(own, torch.Tensor) or is_lazy(own):
        return True
    return isinstance(saved, torch.Tensor) and saved.shape == own.shape


def _steps(best: Match, matches: Sequence[Match]) -> list[str]:
    done = []
    if best.place:
        done.append(f"under the key `{best.place}`")
    if best.prefix:
        done.append(f"without the prefix `{best.prefix}`")
    if best.outside:
        done.append(f"leaving out {_first(best.outside)}")
    others = {each.place for each in matches if each.fitting == best.fitting} - {best.place}
    if others:
        done.append(f"and not those under `{'`, `'.join(sorted(others))}`")
    return done


def _put(model: Any, state: Mapping[str, Any], own: Any, file: Path) -> list[str]:
    """Returns the names that the file lacks because they share a tensor with one that it has."""
    wrong = [key for key, value in state.items() if key in own and not _fits(value, own[key])]
    fitting: Any = OrderedDict((key, value) for key, value in state.items() if key not in wrong)
    # Modules read the version of their layout from here.
    fitting._metadata = getattr(own, "_metadata", None)
    try:
        result = model.load_state_dict(fitting, strict=False)
    except (RuntimeError, KeyError) as error:
        why = " ".join(str(error).split())[:400]
        raise Refusal(f"{file} does not fit the model: {why}") from None
    given = {id(own[key]) for key in state if key in own}
    # Older checkpoints lack batch normalisation's counter, which inference does not read.
    absent = [key for key in result.missing_keys if key not in wrong and not key.endswith("num_batches_tracked")]
    tied = [key for key in absent if key in own and id(own[key]) in given]
    shapes = [f"{key} is {_shape(state[key])} in the file and {_shape(own[key])} in the model" for key in wrong]
    faults = {
        "Missing from the file": [key for key in absent if key not in tied],
        "Unexpected in the file": result.unexpected_keys,
        "Wrong shapes": shapes,
    }
    if any(faults.values()):
        listed = "".join(f" {label}: {_first(keys)}." for label, keys in faults.items() if keys)
        raise Refusal(
            f"{file} does not fit the model.{listed} Check that it was saved from this model, built with the same "
            "arguments (--arg)."
        )
    return tied


def _converted(state: Mapping[str, Any], own: Mapping[str, Any]) -> str | None:
    for key, value in state.items():
        if isinstance(value, torch.Tensor) and isinstance(own.get(key), torch.Tensor) and value.dtype != own[key].dtype:
            return f"{tensors.dtype_name(value)} to the model's {tensors.dtype_name(own[key])}"
    return None


def _shape(value: Any) -> str:
    if not isinstance(value, torch.Tensor):
        return f"a {type(value).__name__}"
    return "x".join(map(str, value.shape)) or "a scalar"


def _first(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_NAMED:,} more" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + more
