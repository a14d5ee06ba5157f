"""Records a step's allocations at a few small sizes, with and without checkpoints."""

from __future__ import annotations

import bisect
import itertools
import json
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from ....protocol.errors import Refusal, first_line, out_of_memory
from ....protocol.memory import SMALL_BATCHES, Allocations, HolderKind, Sizes
from ..profiler import Profiler, Wanted
from . import blocks

if TYPE_CHECKING:
    from ..workloads import Inference

LONGEST_MEASURED = 128
#: The steps that are timed at the largest size, unless they take longer than this.
TIMED_STEPS, TIMING_NS = 7, 3e9


class SizedSteps:
    def __init__(self, workload: Inference, folder: Path, by_length: bool) -> None:
        self._workload, self._folder, self._by_length = workload, folder, by_length
        self._subject = subject = workload.subject
        first = next(iter(subject.call.tensors().values()), None)
        if first is None or not first.ndim:
            raise Refusal("The model has no input with a batch axis, so it has only one size.")
        self._batch = subject.call.batch_size(subject.model) or int(first.shape[0])
        self._batch_axis = 1 if first.ndim == 3 and first.shape[0] != self._batch == first.shape[1] else 0
        is_sequence = first.ndim == 3 or (first.ndim == 2 and not first.is_floating_point())
        self._length = int(first.shape[1 - self._batch_axis]) if is_sequence else None
        if by_length and self._length is None:
            raise Refusal(f"The model's input ({subject.call.describe()[0]}) is no sequence. Use --by batch.")

    def measure(self, sizes: Sequence[int] | None) -> Sizes:
        workload, model = self._workload, self._subject.model
        if sizes is None and self._by_length:
            quarter = max(2, min(LONGEST_MEASURED, self._length or 0) // 4)
            sizes = [quarter * count for count in range(1, 5)]
        sizes = sizes or SMALL_BATCHES
        try:
            plain = [self._at(size) for size in sizes]
            checkpointed, plan = self._with_checkpoints(sizes) if workload.optimizer else ([], None)
            if plan:
                plain[-1], checkpointed[-1] = self._timed(plain[-1], checkpointed[-1], plan)
        finally:
            workload.subject = self._subject
        config = getattr(model, "config", None)
        return Sizes(
            plain,
            sum(each.bytes for each in workload.held() if each.kind is HolderKind.WEIGHTS),
            self._subject.accelerators[0].type if self._subject.accelerators else "cpu",
            self._batch,
            self._length,
            getattr(config, "max_position_embeddings", None),
            checkpointed,
            plan.names if plan else [],
            plan.how if plan else None,
        )

    def _with_checkpoints(self, sizes: Sequence[int]) -> tuple[list[Allocations], blocks.Plan | None]:
        """A model that fails with them, as when a block changes its input in place, gets no such advice."""
        for plan in [] if self._workload.compiler else blocks.plans(self._subject.model, self._step):
            try:
                with plan.applied():
                    return [self._at(size) for size in sizes], plan
            except (RuntimeError, ValueError, TypeError, IndexError, Refusal):
                self._workload.optimizer.zero_grad()
        return [], None

    def _timed(self, plain: Allocations, other: Allocations, plan: blocks.Plan) -> tuple[Allocations, Allocations]:
        times: tuple[list[int], list[int]] = ([], [])
        while len(times[0]) < TIMED_STEPS and sum(times[0]) < TIMING_NS / 2:
            for own, applied in zip(times, (ExitStack, plan.applied)):
                with applied():
                    began = time.perf_counter_ns()
                    self._step()
                    own.append(time.perf_counter_ns() - began)
        return replace(plain, step_ns=min(times[0])), replace(other, step_ns=min(times[1]))

    def _step(self) -> None:
        self._workload.prepare_step()
        self._workload.step()

    def _at(self, size: int) -> Allocations:
        workload = self._workload
        workload.subject = replace(
            self._subject, call=self._subject.call.convert(lambda each: self._resized(each, size))
        )
        try:
            # The first step makes the optimizer's state, and whatever is kept for a shape.
            self._step()
        except (RuntimeError, ValueError, IndexError) as error:
            if out_of_memory(error) or size == (self._length if self._by_length else self._batch):
                raise
            raise Refusal(self._why_not_resized(size, error)) from None
        lasting_bytes = sum(each.bytes for each in workload.held())
        file, profiler = self._folder / "allocations.json", Profiler(Wanted(memory=True), self._folder / "profiler.log")
        try:
            self._step()
        finally:
            profiler.stop()
        profiler.save(file)
        events = json.loads(file.read_bytes(), strict=False)["traceEvents"]
        return Allocations(size, lasting_bytes, *_levels(events, bool(self._subject.accelerators)), step_ns=0)

    def _why_not_resized(self, size: int, error: Exception) -> str:
        if self._by_length:
            return f"The model fails on inputs that are cut to a length of {size}: {first_line(error)}."
        return (
            f"The model or its loss fails on its inputs at a batch of {size}: {first_line(error)}. Give its factory a "
            "batch_size parameter."
        )

    def _resized(self, tensor: Any, size: int) -> Any:
        """Its rows or tokens are repeated. A mask may have the length on two axes."""
        if self._by_length:
            first = 1 - self._batch_axis if tensor.ndim > 1 else 0
            is_square = tensor.ndim > 2 and tensor.shape[-1] == tensor.shape[-2] == self._length and _is_mask(tensor)
            axes = [tensor.ndim - 2, tensor.ndim - 1] if is_square else [first]
            axes = [axis for axis in axes if tensor.ndim > 1 and tensor.shape[axis] == self._length]
        else:
            axis = self._batch_axis if tensor.ndim == 3 else 0
            axes = [axis] if tensor.ndim and tensor.shape[axis] == self._batch else []
        made = tensor.detach()
        for axis in axes:
            made = made.index_select(axis, torch.arange(size, device=made.device) % made.shape[axis])
        return made.requires_grad_(tensor.requires_grad)


def _is_mask(tensor: Any) -> bool:
    return tensor.ndim == 4 or tensor.dtype == torch.bool


def _levels(events: list[dict[str, Any]], on_device: bool) -> tuple[list[int], list[int]]:
    changes = [each for each in events if each.get("name") == "[memory]"]
    changes = [each for each in changes if (each["args"]["Device Type"] != 0) == on_device]
    changes.sort(key=lambda each: each["ts"])
    levels = list(itertools.accumulate(each["args"]["Bytes"] for each in changes))
    starts, end = [], 0.0
    operators = [each for each in events if each.get("cat") == "cpu_op"]
    for each in sorted(operators, key=lambda each: (each["ts"], -each["dur"])):
        if each["ts"] >= end:
            starts.append(each["ts"])
            end = each["ts"] + each["dur"]
    highest = [0] * (len(starts) + 1)
    for change, level in zip(changes, levels):
        place = bisect.bisect_right(starts, change["ts"])
        highest[place] = max(highest[place], level)
    return levels, highest
