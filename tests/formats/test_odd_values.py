"""Valid JSON with a value that no real trace has. It must be read or refused, and never end in a traceback."""

import copy
import json
import random
from contextlib import suppress

import pytest
from traces import event, kernel, launch

import layerprof

ODD = [None, -1, 2**70, 1e300, "", "x", [], {}, [[-1, 2**70]], True]
SHAPES = {"Input Dims": [[2, 3], [3, 4]], "Input type": ["float", "float"], "Sequence number": 1}
NODE = {
    "op_name": "Conv",
    "provider": "CPUExecutionProvider",
    "output_size": "4",
    "parameter_size": "4",
    "input_type_shape": [{"float": [1, 2, 3, 3]}, {"float": [2, 2, 1, 1]}],
    "output_type_shape": [{"float": [1, 2, 3, 3]}],
    "mem_requested_in_use_delta": "4",
    "mem_bytes_requested_in_use": "9",
}


def process(pid, name):
    return {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}


def span(name, **tags):
    return {
        "operationName": name,
        "startTime": 5,
        "duration": 3,
        "tags": [{"key": key, "value": value} for key, value in tags.items()],
    }


DOCUMENTS = {
    "kineto": {
        "deviceProperties": [{"name": "T4"}],
        "distributedInfo": {"rank": 0},
        "traceEvents": [
            event("user_annotation", "ProfilerStep#1", 0, 100),
            event("python_function", "nn.Module: Linear_0", 5, 30),
            event("cpu_op", "aten::mm", 10, 20, **SHAPES),
            launch(12, 1),
            kernel("k", 15, 3, 1),
            event("cpu_instant_event", "[memory]", 11, 0, Bytes=8, Addr=1, **{"Device Type": 1}) | {"ph": "i"},
        ],
    },
    "onnxruntime": [
        event("Session", "model_run", 0, 50),
        event("Node", "a_kernel_time", 1, 5, **NODE),
        event("Kernel", "k", 3, 1, parent_name="a_kernel_time"),
    ],
    "timeline": [process(99, "/job:a/cpu:0 Compute"), event("Op", "MatMul", 1, 5) | {"args": {"name": "a"}}],
    "xspace": [process(99, "/host:CPU"), event("", "a:MatMul", 1, 5, step_num=1)],
    "mxnet": [process(99, "cpu/0"), *(event("operator", "dot", at, 0) | {"ph": half} for at, half in enumerate("BE"))],
    "tensorrt": [{"count": 1}, {"name": "Conv_0 + Relu_1", "averageMs": 0.5}],
    "jaeger": {
        "data": [
            {
                "traceID": "1",
                "spans": [span("dot", trace_level="FRAMEWORK_TRACE"), span("gpu_kernel", correlation_id=1)],
            }
        ]
    },
}


def places(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield (*path, key)
        yield from places(child, (*path, key))


def changed(document, path, value):
    holder = result = copy.deepcopy(document)
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = value
    return result


@pytest.mark.parametrize("name", DOCUMENTS)
def test_one_odd_value(tmp_path, name):
    document, file = DOCUMENTS[name], tmp_path / "trace"
    file.write_text(json.dumps(document))
    assert layerprof.load(file).table().height
    cases = [(path, value) for path in places(document) for value in ODD]
    for path, value in random.Random(0).sample(cases, 30):
        file.write_text(json.dumps(changed(document, path, value)))
        with suppress(layerprof.InputError):
            total = layerprof.load(file).table("summary")["layer_sum_us"].item()
            assert 0 <= total < 1e6, (path, value)
