"""From --device, --provider, --threads and --option to the settings of a session."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import onnxruntime as ort

from ... import machine
from ...protocol.errors import Refusal, suggestion
from ...protocol.messages import Request
from . import CPU_PROVIDER, device_of, short_name

_SWITCH = {"1": True, "true": True, "0": False, "false": False}
_LEVELS = ort.GraphOptimizationLevel.__members__
#: The attributes of SessionOptions that may be set, and their values by name. With none, a whole number.
_ATTRIBUTES: dict[str, dict[str, Any]] = {
    "graph_optimization_level": _LEVELS,
    "execution_mode": ort.ExecutionMode.__members__,
    "execution_order": ort.ExecutionOrder.__members__,
    "inter_op_num_threads": {},
    "intra_op_num_threads": {},
    **dict.fromkeys(("enable_cpu_mem_arena", "enable_mem_pattern", "enable_mem_reuse"), _SWITCH),
    "use_deterministic_compute": _SWITCH,
}


@dataclass
class Settings:
    provider: str
    #: The count that will really be used, where that is known.
    threads: int | None
    attributes: dict[str, Any] = field(default_factory=dict)
    # Otherwise one session's idle threads spin on the cores that the other is being timed on.
    entries: dict[str, str] = field(default_factory=lambda: {"session.force_spinning_stop": "1"})
    provider_options: dict[str, str] = field(default_factory=dict)

    def session_options(self) -> Any:
        options = ort.SessionOptions()
        options.log_severity_level = 3
        for name, value in self.attributes.items():
            setattr(options, name, value)
        for key, text in self.entries.items():
            options.add_session_config_entry(key, text)
        return options


def settings_for(request: Request) -> Settings:
    # Left to itself, ONNX Runtime takes a thread for each physical core.
    settings = Settings(_provider(request), machine.physical_cores())
    if request.threads:
        settings.attributes["intra_op_num_threads"] = request.threads
    if request.device_index:
        settings.provider_options["device_id"] = str(request.device_index)
    for option in request.option:
        key, _, text = (part.strip() for part in option.partition("="))
        if key in _ATTRIBUTES:
            settings.attributes[key] = _value(key, text)
        elif "." in key:
            settings.entries[key] = text
        elif settings.provider == CPU_PROVIDER:
            raise Refusal(
                f"ONNX Runtime on the CPU has no option {key}.{suggestion(key, list(_ATTRIBUTES))} It takes "
                f"{', '.join(_ATTRIBUTES)}, and configuration keys such as session.disable_prepacking."
            )
        else:
            settings.provider_options[key] = text
    settings.threads = settings.attributes.get("intra_op_num_threads") or settings.threads
    return settings


def _provider(request: Request) -> str:
    asked = request.provider or request.device_type or "cpu"
    wanted = "dml" if short_name(asked) == "directml" else short_name(asked)
    available = ort.get_available_providers()
    known = [each for each in (*available, *ort.get_all_providers()) if short_name(each) == wanted]
    if not known or known[0] not in available:
        build = "onnxruntime-gpu" if device_of(wanted) == "cuda" else "a build that has it"
        remedy = f" Install {build}." if known else suggestion(wanted, list(map(short_name, ort.get_all_providers())))
        name = known[0] if known else f"{'provider' if request.provider else 'device'} {asked}"
        raise Refusal(f"This ONNX Runtime has no {name}. It has: {', '.join(available)}.{remedy}")
    if request.device and device_of(known[0]) != request.device_type:
        raise Refusal(f"{known[0]} does not run on --device {request.device}. Leave --device out.")
    return known[0]


def _value(key: str, text: str) -> Any:
    named = _ATTRIBUTES[key]
    if not named and text.isdecimal():
        return int(text)
    for name, value in named.items():
        words = name.lower().removeprefix("ort_")
        short = "disable" if words == "disable_all" else words.removeprefix("enable_")
        if text.lower() in (name.lower(), words, short, str(int(value))):
            return value
    raise Refusal(f"The option {key} cannot be {text}. It takes {', '.join(named) or 'a whole number'}.")
