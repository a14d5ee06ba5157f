"""Reads the state dicts in a checkpoint, without running any code that it names."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import torch

from ...loading.packages import require
from ...protocol.errors import Refusal, first_line
from .files import is_torchscript

#: Where training scripts put the weights. They come before any others that fit as well, such as a moving average's.
USUAL_KEYS = ("state_dict", "model_state_dict", "model", "module", "net")
DEEPEST = 3
SAVE_AGAIN = "Save the weights with torch.save(model.state_dict(), FILE), or as safetensors."


class _Skipped:
    """Stands in for an object that only its own code could rebuild, such as a training script's settings."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def state_dicts(file: Path) -> dict[str, Mapping[str, Any]]:
    """Each by the keys that lead to it, likeliest first. The file's top level has the empty key."""
    content = _read(file)
    found = dict(_nested(content, ()))
    if found:
        return found
    if isinstance(content, _Skipped):
        raise _whole_model(file)
    raise Refusal(f"{file} holds no state dict. {SAVE_AGAIN}")


def _nested(value: Any, keys: tuple[str, ...]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    if not isinstance(value, Mapping) or len(keys) > DEEPEST:
        return
    named = {key: item for key, item in value.items() if isinstance(key, str)}
    for key in sorted(named, key=lambda key: key not in USUAL_KEYS):
        yield from _nested(named[key], (*keys, key))
    if any(isinstance(item, torch.Tensor) for item in named.values()):
        yield ".".join(keys), named


def _read(file: Path) -> Any:
    """By its content, since checkpoints have all sorts of names."""
    if is_torchscript(file):
        raise _whole_model(file)
    try:
        with file.open("rb") as opened:
            start = opened.read(64)
            if start.startswith(b"version https://git-lfs"):
                raise Refusal(f"{file} is a Git LFS pointer, and not the weights. Fetch them with: git lfs pull")
            # Safetensors begin with the length of a JSON header, in 8 bytes.
            if start[6:9] == b"\0\0{":
                require("safetensors")
                return require("safetensors.torch").load_file(file)
            return _unpickled(opened, is_archive=start.startswith(b"PK"))
    except (Refusal, MemoryError):
        raise
    except OSError as error:
        raise Refusal(f"Cannot read {file}: {first_line(error)}. Check that it is whole and readable.") from None
    except Exception:
        raise Refusal(
            f"{file} is damaged, is not a checkpoint, or cannot be read without running code. {SAVE_AGAIN}"
        ) from None


def _unpickled(opened: BinaryIO, is_archive: bool) -> Any:
    opened.seek(0)
    foreign = torch.serialization.get_unsafe_globals_in_checkpoint(opened) if is_archive else []
    opened.seek(0)
    with torch.serialization.safe_globals([(_stand_in(name), name) for name in foreign]):
        return torch.load(opened, map_location="cpu", weights_only=True)


def _stand_in(name: str) -> type:
    # The restricted unpickler puts items only into plain dicts.
    if name.lower().endswith(("dict", "cfgnode")):
        return type("SkippedDict", (), {"__new__": lambda *arguments: OrderedDict()})
    return _Skipped


def _whole_model(file: Path) -> Refusal:
    return Refusal(f"{file} holds a whole model, and not a state dict. Run it as MODEL, with --allow-pickle.")
