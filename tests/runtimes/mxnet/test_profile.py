import json

import pytest

import layerprof
from layerprof._decode.source import Source
from layerprof._model.manifest import Manifest
from layerprof._runtimes.mxnet import profile as mxnet
from layerprof_probe.runtimes.mxnet import Node


@pytest.mark.parametrize("ran", [["dot", "exp"], ["dot"]])
def test_a_trace_that_does_not_line_up_with_the_graph_is_refused(tmp_path, ran):
    events = [{"cat": "layerprof", "ph": "b", "ts": 0}, {"cat": "layerprof", "ph": "e", "ts": 99}] + [
        {"cat": "operator", "name": name, "ph": half, "ts": 10 * place + offset}
        for place, name in enumerate(ran)
        for offset, half in enumerate("BE")
    ]
    (tmp_path / "trace.json").write_text(json.dumps({"traceEvents": events}))
    graph = [Node("a", "dot", {}, [], [], []), Node("b", "relu", {}, [], [], [])]
    with pytest.raises(layerprof.InputError, match="does not line up"):
        mxnet.read(Source(tmp_path / "trace.json"), Manifest(origin="run"), graph)
