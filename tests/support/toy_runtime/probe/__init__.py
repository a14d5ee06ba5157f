"""A runtime whose model is a file that lists the widths of a chain of matrix products, done in plain Python."""

import json
import time
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

from layerprof_probe.protocol.messages import Facts
from layerprof_probe.runtimes.base import Package, Recorder, Spec, Workload


class Chain(Workload):
    def __init__(self, file):
        self.widths = json.loads(Path(file).read_text())
        #: Its profiler: a list to append to, or None.
        self.log = None

    def step(self):
        for number, (inputs, outputs) in enumerate(pairwise(self.widths)):
            start = time.perf_counter_ns()
            for _ in range(outputs):
                sum(value * value for value in range(inputs))
            if self.log is not None:
                self.log.append([f"chain|link{number}", inputs, outputs, start, time.perf_counter_ns() - start])

    def facts(self):
        return Facts("1.0", threads=1)

    def recorder(self):
        return ChainRecorder(self)


class ChainRecorder(Recorder):
    def __init__(self, chain):
        self.chain, self.links, self.steps = chain, [], []

    @contextmanager
    def recording(self, pass_):
        self.chain.log = self.links
        yield
        self.chain.log = None

    @contextmanager
    def marking_step(self):
        start = time.perf_counter_ns()
        yield
        self.steps.append([start, time.perf_counter_ns() - start])

    def finish(self):
        return {"links": self.links, "steps": self.steps}


def open_chain(context, live):
    return Chain(context.request.model)


SPEC = Spec(
    "toy",
    packages=(Package("json", "nothing", "Toy"),),
    open=open_chain,
    forms={"FILE.toy": "a chain of products"},
    suffixes=(".toy",),
)
