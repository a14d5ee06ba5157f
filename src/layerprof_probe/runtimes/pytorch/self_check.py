"""PyTorch's workloads for `doctor --check`. Run as a script, it is a training loop that never waits for its device."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

WIDTH, DEPTH = 512, 4
WORKLOADS = {"run": False, "run, training": True, "run, autocast": False, "record, training": True}
LOOP_STEPS, EVENT_STEPS = 80, 10

# glibc gives freed memory back to the system until it has freed one large block. Whether a process has done so changes
# a training step's time by a third, so every process does.
torch.empty(2**24, dtype=torch.uint8)


class Chain(torch.nn.Sequential):
    def __init__(self, autocasts: bool) -> None:
        super().__init__(*(torch.nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(DEPTH)))
        self.autocasts = autocasts

    def forward(self, input: Any) -> Any:
        with torch.autocast(input.device.type, enabled=self.autocasts):
            return super().forward(input)


def chain(rows: int, autocasts: bool) -> tuple[Any, Any]:
    return Chain(autocasts), torch.randn(rows, WIDTH)


def devices() -> list[str]:
    if not torch.accelerator.is_available():
        return ["cpu"]
    kind = str(torch.accelerator.current_accelerator())
    return ["cpu", *(f"{kind}:{index}" for index in range(torch.accelerator.device_count()))]


def options(name: str, rows: int) -> dict[str, Any] | None:
    if name.startswith("record"):
        return None
    arguments = [f"rows={rows}", f"autocasts={'autocast' in name}"]
    return {"model": f"{__file__}:chain", "arg": arguments, "mode": "train" if WORKLOADS[name] else "infer"}


def launcher(name: str, rows: int, device: str) -> Callable[[], Any]:
    """It queues one step, and gives a tensor that the step's last kernel writes."""
    model, inputs = (each.to(device) for each in chain(rows, "autocast" in name))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)

    def infer() -> Any:
        with torch.no_grad():
            return model(inputs)

    def train() -> Any:
        model(inputs).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        return model[-1].weight.detach()

    return train if WORKLOADS[name] else infer


def plain(name: str, rows: int, device: str) -> Callable[[], object]:
    launch = launcher(name, rows, device)
    return lambda: launch()[0, 0].item()


def other_figures(name: str, rows: int, device: str) -> dict[str, Any]:
    launch = launcher(name, rows, device)
    figures: dict[str, Any] = {"precision": str(launch().dtype).removeprefix("torch.")}
    if device == "cpu":
        # A layer's input and its output.
        return figures | ({"peak_bytes": 2 * rows * WIDTH * 4} if name == "run" else {})
    events = [torch.Event(device=device, enable_timing=True) for _ in range(2)]
    for event, steps in zip(events, (1, EVENT_STEPS)):
        for _ in range(steps):
            launch()
        event.record(torch.accelerator.current_stream(device))
    launch()[0, 0].item()
    figures["device_us"] = 1000 * events[0].elapsed_time(events[1]) / EVENT_STEPS
    return figures | {"peak_bytes": _peak_bytes(launch, device)}


def _peak_bytes(launch: Callable[[], Any], device: str) -> int | None:
    """None where this PyTorch keeps no peak for the device."""
    counters: Any = torch.get_device_module(device)
    if not hasattr(counters, "max_memory_allocated"):
        counters = torch.accelerator
    try:
        counters.reset_peak_memory_stats(device)
        before = counters.memory_allocated(device)
        launch()
        return int(counters.max_memory_allocated(device) - before)
    except (AttributeError, RuntimeError):
        return None


if __name__ == "__main__":
    torch.set_num_threads(1)
    step = launcher(sys.argv[1], int(sys.argv[2]), sys.argv[3])
    for _ in range(LOOP_STEPS):
        step()
