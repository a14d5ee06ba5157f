"""A frozen TensorFlow graph in a session."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from ... import machine
from ...inputs import described, shared_inputs
from ...protocol.errors import Refusal
from ...protocol.messages import Facts
from ..base import Arrays, Context, Live, Recorder, Workload
from ..shared import output_values
from ..shared.native_output import STDERR, redirected
from . import loading
from .notes import threads_are_fixed
from .recorder import StatisticsRecorder

v1 = tf.compat.v1
#: A graph is frozen for one size of its inputs, and has a copy of the weights. Those of other sizes may take this much.
KEPT_GRAPHS_BYTES = 2**28


class FrozenWorkload(Workload):
    has_values = True

    def __init__(self, context: Context, live: Live | None) -> None:
        self._context, self.request, self.notes = context, context.request, context.notes
        self.device, index = self.request.device_type or "cpu", self.request.device_index
        on_gpu = self.device != "cpu"
        if on_gpu:
            present = [f"cuda:{number}" for number in range(len(tf.config.list_physical_devices("GPU")))]
            if f"{self.device}:{index}" not in present:
                raise Refusal(
                    f"TensorFlow finds no device {self.request.device}. It finds: {', '.join(['cpu', *present])}. Use "
                    "one of those, or install tensorflow[and-cuda] and check the driver."
                )
        if index:
            # A session's first GPU is the process's first visible one.
            raise Refusal(f"For TensorFlow, choose the GPU with CUDA_VISIBLE_DEVICES={index}, and use --device cuda.")
        self.threads = self._threads()
        # Each traced step logs several lines.
        context.cleanup.enter_context(redirected(STDERR, context.folder / "profiler.log"))
        with self._on_device():
            self.frozen = loading.load(self.request, live, self.notes)
        self.has_native_form = self.frozen.function is not None
        # With one node running at a time, the layers' times can add up to the step's.
        self._config = v1.ConfigProto(
            allow_soft_placement=True,
            device_count={"GPU": int(on_gpu)},
            intra_op_parallelism_threads=self.threads,
            session_inter_op_thread_pool=[{"num_threads": 1}],
        )
        self._config.gpu_options.allow_growth = True
        self.session = self._session(self.frozen.graph)
        self._by_size = {loading.sizes(self.frozen.arrays.values()): (self.frozen, self.session)}
        self._most_graphs = max(1, KEPT_GRAPHS_BYTES // max(1, self.frozen.graph.ByteSize()))
        context.cleanup.callback(self._close_sessions)
        self._arrays, self._is_ready, self._is_seeded = self.frozen.arrays, False, False
        #: More keywords for each run of the session. A recorder puts its own here.
        self.run_arguments: dict[str, Any] = {}
        self.prepare_step()

    def prepare_step(self) -> None:
        if self._is_ready:
            return
        if self.frozen.function:
            self._freeze_for_size(self.frozen.function)
            with self._on_device():
                self._constants = [tf.constant(array) for array in self._arrays.values()]
        self.feed = dict(zip(self.frozen.tensors, self._arrays.values()))
        self._is_ready = True

    def step(self) -> None:
        self.session.run(self.frozen.fetches, self.feed, **self.run_arguments)

    def native_step(self) -> None:
        assert self.frozen.function
        with self._on_device():
            for result in self.frozen.function.traced(*self._constants):
                result.numpy()

    def recorder(self) -> Recorder:
        self.prepare_step()
        return StatisticsRecorder(self._context, self.frozen.graph, self.run_arguments)

    def inputs(self) -> Arrays:
        return output_values.read(self._arrays)

    def use(self, example: Arrays) -> None:
        self._arrays = shared_inputs.for_graph(example, self.frozen.slots, self.request.batch, self.notes)
        self._is_ready = False

    def outputs(self) -> Arrays:
        if self.frozen.function and not self.request.fetch and not self._is_seeded:
            with self._on_device():
                return self.frozen.function.outputs(self._arrays)
        self.prepare_step()
        if not self._is_seeded:
            return self.frozen.named(self.session.run(self.frozen.fetches, self.feed))
        graph = self.session.graph.as_graph_def()
        for number, node in enumerate(_random_nodes(graph)):
            node.attr["seed"].i, node.attr["seed2"].i = self.request.seed, number + 1
        # A node's generator starts again only in a new session.
        with self._session(graph) as session:
            return self.frozen.named(session.run(self.frozen.fetches, self.feed))

    def random_layers(self) -> list[str]:
        return [node.name for node in _random_nodes(self.session.graph.as_graph_def())]

    def fix_seed(self) -> bool:
        self._is_seeded = bool(self.random_layers())
        return True

    def facts(self) -> Facts:
        return Facts(
            tf.__version__,
            device=self.device,
            device_name=self._gpu_name() if self.device == "cuda" else None,
            threads=self.threads,
            batch_size=self.request.batch or described.batch_size(self._arrays),
            inputs=described.describe(self._arrays),
            native_form="tf.function" if self.frozen.function else None,
        )

    def _on_device(self) -> Any:
        return tf.device("/GPU:0" if self.device == "cuda" else "/CPU:0")

    def _session(self, graph: Any) -> Any:
        for node in graph.node:
            node.device = ""
        return v1.Session(graph=loading.imported(graph), config=self._config)

    def _freeze_for_size(self, function: loading.Function) -> None:
        size = loading.sizes(self._arrays.values())
        if size not in self._by_size:
            with self._on_device():
                frozen = function.frozen(self._arrays, self.frozen.slots, self.request.fetch)
            if len(self._by_size) >= self._most_graphs:
                _, (_, latest) = self._by_size.popitem()
                latest.close()
            session = self._session(frozen.graph)
            # A session's first run optimises the graph, which no step may be charged for.
            session.run(frozen.fetches, dict(zip(frozen.tensors, self._arrays.values())))
            self._by_size[size] = (frozen, session)
        self.frozen, self.session = self._by_size[size]

    def _close_sessions(self) -> None:
        for _, session in self._by_size.values():
            session.close()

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


def _random_nodes(graph: Any) -> list[Any]:
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    return sorted((node for node in nodes if "seed2" in node.attr), key=lambda node: node.name)
