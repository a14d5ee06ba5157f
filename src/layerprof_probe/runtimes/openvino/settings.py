"""From --device, --dtype, --threads and --option to OpenVINO's properties, and what it made of them."""

from __future__ import annotations

from typing import Any

from ...protocol.errors import Refusal, suggestion
from ...protocol.messages import Request
from ..base import Context
from .failures import reason
from .notes import reduced_precision_chosen

DEVICE = "CPU"
PRECISION, THREADS, COUNTERS = "INFERENCE_PRECISION_HINT", "INFERENCE_NUM_THREADS", "PERF_COUNT"
_TYPES = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}
_HALVES = {"f16": "float16", "bf16": "bfloat16"}


def properties(core: Any, request: Request) -> dict[str, str]:
    if request.device not in (None, "cpu"):
        raise Refusal(f"layerprof runs OpenVINO on the CPU only. Leave out --device {request.device}.")
    found = {}
    if request.threads:
        found[THREADS] = str(request.threads)
    if request.dtype:
        found[PRECISION] = _TYPES[request.dtype]
    for option in request.option:
        key, _, text = (part.strip() for part in option.partition("="))
        key = key.upper()
        if found.get(key, text) != text:
            raise Refusal(f"--option {option} conflicts with another option, which sets {found[key]}. Give only one.")
        _check(core, key, text)
        found[key] = text
    return found


def _check(core: Any, key: str, text: str) -> None:
    if key == COUNTERS:
        raise Refusal(f"layerprof sets {COUNTERS} itself, only in the steps that time layers. Leave it out.")
    listed = core.get_property(DEVICE, "SUPPORTED_PROPERTIES")
    known = sorted(name for name, access in listed.items() if access == "RW" and name != COUNTERS)
    # It also takes some that it does not list.
    try:
        core.set_property(DEVICE, {key: text})
    except RuntimeError as error:
        if key in known:
            raise Refusal(f"The option {key} cannot be {text}: {reason(error)}.") from None
        raise Refusal(
            f"OpenVINO on the CPU has no option {key}.{suggestion(key, known)} It takes {', '.join(known)}."
        ) from None


def check_compiled(compiled: Any, asked: dict[str, str], context: Context) -> None:
    """Properties are only hints, and OpenVINO does not say when it goes its own way."""
    if int(str(compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS"))) > 1:
        raise Refusal(
            "These options make OpenVINO run several streams, each with counters of its own, and layerprof times one "
            "request at a time. Add --option NUM_STREAMS=1."
        )
    used, dtype = compiled.get_property(PRECISION).get_type_name(), context.request.dtype
    if dtype and used != _TYPES[dtype]:
        raise Refusal(f"OpenVINO cannot compute in {dtype} on this CPU. Leave out --dtype, or use --dtype float32.")
    if PRECISION not in asked and used in _HALVES:
        context.notes.append(reduced_precision_chosen(_HALVES[used]))
