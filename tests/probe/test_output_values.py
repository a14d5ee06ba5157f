import collections
import dataclasses
import enum

import numpy as np
import pytest

from layerprof_probe.accuracy.error import agreement_db
from layerprof_probe.protocol.examination import EQUAL_DB, SAME_DB
from layerprof_probe.protocol.values import unreadable, unreadable_type
from layerprof_probe.runtimes.shared.output_values import of_graph, read

Pair = collections.namedtuple("Pair", "left right")
Colour = enum.Enum("Colour", {"RED": "red"})


@dataclasses.dataclass
class Record:
    score: float
    nothing: None = None


class Plain:
    def __init__(self, held):
        self.held = held


class Slotted:
    __slots__ = ("__hidden", "unset")

    def __init__(self):
        self.__hidden = 3


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (2.5, {"output": 2.5}),
        (None, {}),
        ((1, True, "a"), {"0": 1, "1": True, "2": "a"}),
        ({"b": [1, 2], "a": [(1.5, 2), (3, 4)]}, {"b": [1, 2], "a": [[1.5, 2], [3, 4]]}),
        ([[1], [2, 3]], {"0": [1], "1": [2, 3]}),
        ([np.ones(1), np.zeros(1)], {"0": [1], "1": [0]}),
        ([1, "a"], {"0": 1, "1": "a"}),
        ({"found": []}, {"found": []}),
        (Pair(Record(0.5), Plain({3, 1})), {"left.score": 0.5, "right.held": [1, 3]}),
        (Slotted(), {"_Slotted__hidden": 3}),
        ({1: 1, "1": 2}, {"1": 1, "1'": 2}),
        (np.array([["é".encode()], [b"b"]], object), {"output": [["é"], ["b"]]}),
        ((np.array([b"a"]), Colour.RED, 2**70), {"0": ["a"], "1": "red", "2": str(2**70)}),
        (np.array([1 + 2j]), {"output": [[1, 2]]}),
        (np.array([(1, 2.5)], [("id", "i4"), ("score", "f4")]), {"id": [1], "score": [2.5]}),
    ],
)
def test_every_container_is_read_in_its_own_order(result, expected):
    found = read(result)
    assert [(name, array.tolist()) for name, array in found.items()] == list(expected.items())
    assert all(array.dtype.kind in "fiubU" for array in found.values())


def test_what_cannot_be_read_keeps_its_name():
    found = read({"lazy": (each for each in "ab"), "function": len, "opaque": object()})
    assert {name: unreadable_type(array) for name, array in found.items()} == {
        "lazy": "generator",
        "function": "builtin_function_or_method",
        "opaque": "object",
    }


def test_cycles_and_depth_end():
    ring = Plain([1.0])
    ring.held.append(ring)
    assert list(read(ring)) == ["held.0"]
    deep = 1
    for _ in range(2000):
        deep = {"in": deep}
    assert [unreadable_type(array) for array in read(deep).values()] == ["dict"]


def test_a_graphs_cache_is_no_output():
    assert list(of_graph([("logits", 1), ("present.0.key", 2), ("present.0.decoder.value", 3)])) == ["logits"]


@pytest.mark.parametrize(
    ("value", "changed"),
    [
        (np.array(["cat"]), np.array(["cow"])),
        (np.array([10**9, 5]), np.array([10**9, 6])),
        (np.array([np.nan, 1]), np.array([0.0, 1])),
        (np.array([-1e9, 1]), np.array([-1e9, 2])),
        (unreadable("generator"), np.array("generator")),
    ],
)
def test_runs_agree_only_where_every_value_does(value, changed):
    assert agreement_db([{"y": value}], [{"y": value.copy()}]) == EQUAL_DB
    assert agreement_db([{"y": value}], [{"y": changed}]) < SAME_DB
