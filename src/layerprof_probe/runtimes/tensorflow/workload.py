"""A frozen TensorFlow graph in a session."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from ... import machine
from ...inputs import described
from ...protocol.errors import Refusal
from ...protocol.messages import Facts
from ..base import Context, Live, Recorder, Workload
from ..shared.native_output import STDERR, redirected
from . import loading
from .notes import threads_are_fixed
from .recorder import StatisticsRecorder

v1 = tf.compat.v1


class FrozenWorkload(Workload):
    def __init__(self, context: Context, live: Live | None) -> None:
        self._context, self.request, self.notes = context, context.request, context.notes
        self.device = self.request.device or "cpu"
        on_gpu = self.device == "cuda"
        if on_gpu and not tf.config.list_physical_devices("GPU"):
            raise Refusal(
                "TensorFlow finds no GPU. Install tensorflow[and-cuda] and check the driver, or use --device cpu."
            )
        self.threads = self._threads()
        # Each traced step logs several lines.
        context.cleanup.enter_context(redirected(STDERR, context.folder / "profiler.log"))
        with tf.device("/GPU:0" if on_gpu else "/CPU:0"):
            self.frozen = loading.load(self.request, live, self.notes)
        self.has_native_form = self.frozen.native is not None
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
        context.cleanup.callback(self.session.close)
        self.feed = dict(zip(self.frozen.tensors, self.frozen.arrays.values()))
        #: More keywords for each run of the session. A recorder puts its own here.
        self.run_arguments: dict[str, Any] = {}

    def step(self) -> None:
        self.session.run(self.frozen.fetches, self.feed, **self.run_arguments)

    def native_step(self) -> None:
        assert self.frozen.native
        with tf.device("/GPU:0" if self.device == "cuda" else "/CPU:0"):
            self.frozen.native()

    def recorder(self) -> Recorder:
        return StatisticsRecorder(self._context, self.frozen.graph, self.run_arguments)

    def facts(self) -> Facts:
        return Facts(
            tf.__version__,
            device=self.device,
            device_name=self._gpu_name() if self.device == "cuda" else None,
            threads=self.threads,
            batch_size=self.request.batch or described.batch_size(self.frozen.arrays),
            inputs=described.describe(self.frozen.arrays),
            native_form="tf.function" if self.frozen.native else None,
        )

    def _threads(self) -> int:
        """A child process has the request's from its environment. The user's own process has fixed them already."""
        if self.request.model:
            return self.request.threads or machine.cores()
        threads = tf.config.threading.get_intra_op_parallelism_threads() or machine.cores()
        if self.request.threads not in (None, threads):
            self.notes.append(threads_are_fixed(threads, self.request.threads))
        return threads

    @staticmethod
    def _gpu_name() -> str | None:
        return tf.config.experimental.get_device_details(tf.config.list_physical_devices("GPU")[0]).get("device_name")
