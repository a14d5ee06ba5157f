"""Any of PyTorch's accelerators, through what they have in common. Nothing here starts one that is not in use."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from ...protocol.errors import Refusal
from . import private_api


def modules() -> Iterator[tuple[str, Any]]:
    """Each type of device that this build knows, with its module, such as `torch.cuda`."""
    for kind in ("cuda", "xpu", "mps", "mtia", "hpu", private_api.plug_in_device()):
        if (module := vars(torch).get(kind)) is not None:
            yield kind, module


def present() -> list[str]:
    available = [(kind, module) for kind, module in modules() if module.is_available()]
    return ["cpu", *(f"{kind}:{index}" for kind, module in available for index in range(module.device_count()))]


def check_present(name: str) -> None:
    if name != "cpu" and name not in (found := present()) and f"{name}:0" not in found:
        raise Refusal(
            f"PyTorch {torch.__version__} finds no device {name}. It finds: {', '.join(found)}. Use one of those, or "
            "check the driver and that this build of PyTorch is for that device."
        )


def among(devices: Iterable[Any]) -> list[Any]:
    """The accelerators, each once."""
    return list(dict.fromkeys(device for device in devices if device.type not in ("cpu", "meta")))


def name_of(device: Any) -> str | None:
    module = vars(torch).get(device.type)
    return str(module.get_device_name(device)) if hasattr(module, "get_device_name") else None


def is_capturing() -> bool:
    """While a graph is being captured, to wait for the device or to time an event would spoil the capture."""
    return any(
        getattr(module, "is_initialized", lambda: True)() and module.is_current_stream_capturing()
        for _, module in modules()
        if hasattr(module, "is_current_stream_capturing")
    )


def graph_classes() -> set[type]:
    holders = [torch.accelerator, *(module for _, module in modules())]
    classes = [each for holder in holders for each in vars(holder).values() if isinstance(each, type)]
    return {each for each in classes if {"capture_begin", "capture_end", "replay"} <= vars(each).keys()}


def wait(devices: Iterable[Any]) -> None:
    for device in devices:
        torch.accelerator.synchronize(device)


def free_bytes(device: Any) -> int | None:
    """With what the allocator has reserved and does not use."""
    module = torch.get_device_module(device)
    if not all(hasattr(module, name) for name in ("mem_get_info", "memory_reserved", "memory_allocated")):
        return None
    return int(module.mem_get_info(device)[0] + module.memory_reserved(device) - module.memory_allocated(device))


def allocated_bytes(device: Any) -> int | None:
    module = torch.get_device_module(device)
    if hasattr(module, "memory_allocated"):
        return int(module.memory_allocated(device))
    return int(module.current_allocated_memory()) if hasattr(module, "current_allocated_memory") else None


def peak_bytes(device: Any) -> int | None:
    module = torch.get_device_module(device)
    return int(module.max_memory_allocated(device)) if hasattr(module, "max_memory_allocated") else None


@contextmanager
def made_current(device: Any) -> Iterator[None]:
    """A tensor that a model makes with no index goes to the current device."""
    module = torch.get_device_module(device)
    with module.device(device) if hasattr(module, "device") else ExitStack():
        yield


def random_state(device: Any) -> Any:
    return torch.get_device_module(device).get_rng_state(device)


@contextmanager
def seeded(devices: Sequence[Any], seed: int) -> Iterator[None]:
    """Each has a random state of its own, which is put back afterwards."""
    with ExitStack() as stack:
        for device in devices:
            module = torch.get_device_module(device)
            stack.callback(module.set_rng_state, random_state(device), device)
            with made_current(device):
                module.manual_seed(seed)
        yield


def events(devices: Iterable[Any]) -> dict[Any, Any]:
    """One for each device, behind all that is queued on its current stream. The host does not wait."""
    recorded = {device: torch.Event(device=device, enable_timing=True) for device in devices}
    for device, event in recorded.items():
        event.record(torch.accelerator.current_stream(device))
    return recorded


def reached_ns(marks: Sequence[dict[Any, Any]], devices: Collection[Any]) -> list[int]:
    """When the last event of each mark was reached, on the host's clock. This waits for the devices.

    An idle device reaches an event as it is recorded, which ties the two clocks together. Whole devices are waited for,
    since on Apple's GPUs a wait for an event can hang (PyTorch issue 162872).
    """
    wait(devices)
    latest, now_ns = _timed_events(devices)
    wait(devices)
    return [
        max(now_ns - round(1e6 * event.elapsed_time(latest[device])) for device, event in mark.items())
        for mark in marks
    ]


def _timed_events(devices: Collection[Any]) -> tuple[dict[Any, Any], int]:
    """The quickest of a few tries, since the thread may lose its core between an event and reading the clock."""
    tries = [(time.perf_counter_ns(), events(devices), time.perf_counter_ns()) for _ in range(3)]
    _, latest, now_ns = min(tries, key=lambda each: each[2] - each[0])
    return latest, now_ns
