"""TensorFlow: a frozen graph in a session, run plain and with its step statistics."""

from __future__ import annotations

from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import Any

import tensorflow as tf

from .. import inputs, machine
from ..adapter import Adapter, Step
from ..models import Live
from ..native_output import STDERR, redirected
from ..request import Refusal, Request
from . import loading

v1 = tf.compat.v1


class TensorFlow(Adapter):
    def __init__(self, request: Request, live: Live | None, folder: Path, cleanup: ExitStack) -> None:
        super().__init__(request, folder, cleanup)
        self.device = request.device or "cpu"
        on_gpu = self.device == "cuda"
        if on_gpu and not tf.config.list_physical_devices("GPU"):
            raise Refusal(
                "TensorFlow finds no GPU. Install tensorflow[and-cuda] and check the driver, or use --device cpu."
            )
        self.threads = self._threads()
        # Each traced step logs several lines.
        cleanup.enter_context(redirected(STDERR, folder / "profiler.log"))
        with tf.device("/GPU:0" if on_gpu else "/CPU:0"):
            self.frozen = loading.load(request, live, self.notes)
        if self.frozen.native:
            self.repeated = ("latency", "layers", "native")
        # With one node running at a time, the layers' times can add up to the step's.
        config = v1.ConfigProto(
            allow_soft_placement=True,
            device_count={"GPU": int(on_gpu)},
            intra_op_parallelism_threads=self.threads,
            session_inter_op_thread_pool=[{"num_threads": 1}],
        )
        config.gpu_options.allow_growth = True
        for node in self.frozen.graph.node:
            node.device = ""
        self.session = v1.Session(graph=loading.imported(self.frozen.graph), config=config)
        cleanup.callback(self.session.close)
        self.feed = dict(zip(self.frozen.tensors, self.frozen.arrays.values()))
        self.options = v1.RunOptions(trace_level=v1.RunOptions.FULL_TRACE if on_gpu else v1.RunOptions.SOFTWARE_TRACE)
        self.recorded: list[Any] = []

    def instrument(self, name: str) -> AbstractContextManager[Step]:
        return nullcontext({"latency": self._plain, "layers": self._traced, "native": self._native}[name])

    def finish(self) -> dict[str, Any]:
        for number, metadata in enumerate(self.recorded):
            (self.folder / f"step-{number}.pb").write_bytes(metadata.SerializeToString())
        return {
            "runtime": "tensorflow",
            "runtime_version": tf.__version__,
            "device": self.device,
            "device_name": self._gpu_name() if self.device == "cuda" else None,
            "threads": self.threads,
            "batch_size": self.request.batch or inputs.batch_size(self.frozen.arrays),
            "inputs": inputs.describe(self.frozen.arrays),
            "native_form": "tf.function" if self.frozen.native else None,
            "graph": [_describe(node) for node in self.frozen.graph.node],
        }

    def _plain(self) -> None:
        self.session.run(self.frozen.fetches, self.feed)

    def _traced(self) -> None:
        self.recorded.append(v1.RunMetadata())
        self.session.run(self.frozen.fetches, self.feed, self.options, self.recorded[-1])

    def _native(self) -> None:
        assert self.frozen.native
        with tf.device("/GPU:0" if self.device == "cuda" else "/CPU:0"):
            self.frozen.native()

    def _threads(self) -> int:
        """A child process has the request's from its environment. The user's own process has fixed them already."""
        if self.request.model:
            return self.request.threads or machine.cores()
        threads = tf.config.threading.get_intra_op_parallelism_threads() or machine.cores()
        if self.request.threads not in (None, threads):
            self.notes.append(
                f"TensorFlow fixes its threads when it starts, so this ran on {threads}, not {self.request.threads}. "
                "Call tf.config.threading.set_intra_op_parallelism_threads first, or profile a FILE.py:FUNCTION."
            )
        return threads

    @staticmethod
    def _gpu_name() -> str | None:
        return tf.config.experimental.get_device_details(tf.config.list_physical_devices("GPU")[0]).get("device_name")


def _describe(node: Any) -> dict[str, Any]:
    attributes: dict[str, Any] = {"ksize": list(node.attr["ksize"].list.i)} if "ksize" in node.attr else {}
    if "equation" in node.attr:
        attributes["equation"] = node.attr["equation"].s.decode()
    return {"name": node.name, "type": node.op, "inputs": list(node.input), "attributes": attributes}


def open_adapter(request: Request, live: Live | None, folder: Path, cleanup: ExitStack) -> Adapter:
    return TensorFlow(request, live, folder, cleanup)
