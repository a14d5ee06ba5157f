"""A compiled model, and inputs for it."""

from __future__ import annotations

from typing import Any

import openvino as ov

from ...inputs import described, shared_inputs
from ...protocol.errors import out_of_memory
from ...protocol.messages import Facts
from ..base import Arrays, Context, Recorder, Workload
from ..shared import graph_example, output_values
from . import loading, settings
from .failures import cannot_load, reason
from .notes import state_is_reset
from .recorder import OpenVinoRecorder


class OpenVinoWorkload(Workload):
    has_values = True

    def __init__(self, context: Context) -> None:
        self._context = context
        request, self._core = context.request, ov.Core()
        self._properties = settings.properties(self._core, request)
        self.file = loading.locate(context)
        self.model = loading.read(self._core, self.file)
        loading.resize(self.model, loading.slots(self.model, self.file), context)
        self.slots = slots = loading.slots(self.model, self.file)
        compiled = self.compile(has_counters=False)
        settings.check_compiled(compiled, self._properties, context)
        self._threads = compiled.get_property(settings.THREADS)
        #: The request that runs its steps. Counters cannot be switched on later, so a recorder puts a twin here.
        self.runner = compiled.create_infer_request()
        if request.shared:
            self.feed = shared_inputs.for_graph(shared_inputs.read(request.shared), slots, request.batch, context.notes)
        else:
            self.feed = described.for_graph(slots, graph_example.as_inputs(context, slots), self.run, context.notes)
        self._batch = described.named_batch_size(self.feed, slots) or request.batch or described.batch_size(self.feed)
        self._arrays = self._in_order(self.feed)
        if self.model.get_variables():
            context.notes.append(state_is_reset())

    def compile(self, has_counters: bool) -> Any:
        try:
            return self._core.compile_model(
                self.model, settings.DEVICE, {**self._properties, settings.COUNTERS: has_counters}
            )
        except RuntimeError as error:
            if out_of_memory(error):
                raise
            raise cannot_load(self.file, error) from None

    def run(self, feed: Arrays) -> list[Any]:
        """The outputs for other inputs than those of a step."""
        self.prepare_step()
        try:
            # Otherwise they would be copied into the arrays that the last step shared.
            return list(self.runner.infer(self._in_order(feed), share_inputs=True).to_tuple())
        except RuntimeError as error:
            raise RuntimeError(reason(error)) from None

    def _in_order(self, feed: Arrays) -> list[Any]:
        return [feed[slot.name] for slot in self.slots]

    def prepare_step(self) -> None:
        self.runner.reset_state()

    def step(self) -> None:
        self.runner.infer(self._arrays, share_inputs=True, share_outputs=True)

    def recorder(self) -> Recorder:
        return OpenVinoRecorder(self._context, self)

    def inputs(self) -> Arrays:
        return self.feed

    def use(self, example: Arrays) -> None:
        self.feed = shared_inputs.for_graph(example, self.slots, self._context.request.batch, self._context.notes)
        self._arrays = self._in_order(self.feed)

    def outputs(self) -> Arrays:
        return output_values.of_graph(zip(map(loading.port_name, self.model.outputs), self.run(self.feed)))

    def random_layers(self) -> list[str]:
        nodes = self.model.get_ordered_ops()
        return [node.get_friendly_name() for node in nodes if node.get_type_name() in ("RandomUniform", "Multinomial")]

    def facts(self) -> Facts:
        return Facts(
            ov.__version__.partition("-")[0],
            threads=self._threads or None,
            batch_size=self._batch,
            inputs=described.describe(self.feed),
        )
