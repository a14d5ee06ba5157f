"""The other side of the toy runtime."""

import polars as pl

from layerprof._model.operation import Product
from layerprof._model.signatures import Signature, Signatures
from layerprof._model.trace import Trace
from layerprof._runtimes.base.capture import PassTrace
from layerprof._runtimes.base.runtime import Runtime
from layerprof._runtimes.shared.graph_trace import events_and_subjects
from layerprof_probe.protocol.messages import Pass


def read_run(capture):
    recorded, signatures = capture.recorded(dict), Signatures()
    rows = []
    for name, inputs, outputs, start, duration in recorded["links"]:
        call = signatures.number(Signature([[inputs]], ["float32"], [[outputs]], ["float32"]))
        rows.append(
            {"name": name, "type": "Link", "lane": "", "start_ns": start, "duration_ns": duration, "call": call}
        )
    steps = pl.DataFrame(recorded["steps"], schema=["start_ns", "duration_ns"], orient="row")
    trace = Trace(capture.manifest, *events_and_subjects(pl.DataFrame(rows)), steps=steps, signatures=signatures)
    return [PassTrace(Pass.LAYERS, trace, capture.steps(Pass.LAYERS))]


def operation(call):
    return call.does(Product(call.output(axes=1)[0], call.input(0, axes=1)[0]))


RUNTIME = Runtime("Toy", separator="|", read_run=read_run, operation=operation, own_categories={"Link": "matmul"})
