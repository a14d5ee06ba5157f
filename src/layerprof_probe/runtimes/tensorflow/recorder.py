"""TensorFlow's step statistics."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import tensorflow as tf

from ...protocol.messages import Pass
from ..base import Context, Recorder
from . import Node, Recorded

RunOptions = tf.compat.v1.RunOptions


class StatisticsRecorder(Recorder):
    """TensorFlow traces one run at a time, when asked to through the `run_arguments` of its session."""

    def __init__(self, context: Context, graph: Any, run_arguments: dict[str, Any]) -> None:
        self.folder, self.graph, self.run_arguments = context.folder, graph, run_arguments
        on_gpu = context.request.device_type == "cuda"
        self.options = RunOptions(trace_level=RunOptions.FULL_TRACE if on_gpu else RunOptions.SOFTWARE_TRACE)
        self.steps: list[Any] = []

    def recording(self, pass_: Pass) -> AbstractContextManager[None]:
        return nullcontext()

    @contextmanager
    def marking_step(self) -> Iterator[None]:
        self.steps.append(tf.compat.v1.RunMetadata())
        self.run_arguments.update(options=self.options, run_metadata=self.steps[-1])
        try:
            yield
        finally:
            self.run_arguments.clear()

    def finish(self) -> Recorded:
        files = [f"step-{number}.pb" for number in range(len(self.steps))]
        for file, metadata in zip(files, self.steps):
            (self.folder / file).write_bytes(metadata.SerializeToString())
        return Recorded([describe(node) for node in self.graph.node], files)


def describe(node: Any) -> Node:
    attributes: dict[str, Any] = {"ksize": list(node.attr["ksize"].list.i)} if "ksize" in node.attr else {}
    if "equation" in node.attr:
        attributes["equation"] = node.attr["equation"].s.decode()
    return Node(node.name, node.op, list(node.input), attributes)
