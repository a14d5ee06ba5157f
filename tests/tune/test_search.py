"""The search, on a bench whose speeds and errors are planted."""

import math
import random
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest

from layerprof._analysis.diff.accuracy import Estimate
from layerprof._analysis.text import tuning_notes as says
from layerprof._analysis.tuning.criteria import Criteria
from layerprof._analysis.tuning.result import ORIGINAL, Status, Trial
from layerprof._measure.tune import mixed
from layerprof._measure.tune.examples import Sizes
from layerprof._measure.tune.run import TUNERS
from layerprof._measure.tune.search import Learnt, Scope, Search
from layerprof._model.ideas import Subject
from layerprof._model.manifest import Manifest
from layerprof_probe.protocol.messages import Machine
from layerprof_probe.protocol.options import Options
from layerprof_probe.protocol.transforms import IN_FLOAT

LAYERS = [mixed.Harmful([f"node{number}"], 0.5 ** (number + 1), 0.04) for number in range(12)]


class PlantedBench:
    """`planted` gives an idea's speed-up, and its error's power as a multiple of what the rules allow."""

    step_seconds = 0.01

    def __init__(self, planted, seconds=math.inf):
        self.planted, self.names, self.criteria = planted, [], Criteria([])
        self.budget = SimpleNamespace(left_to_search=seconds)
        self.failures_noted, self.tidy = nullcontext, lambda: None

    def tried(self, idea, leader, leading):
        self.names.append(idea.title)
        self.budget.left_to_search -= 5
        speedup, noise = self.planted(idea)
        in_float = len(idea.builds[idea.quantisers[-1]].settings[IN_FLOAT]) if idea.quantisers else 0
        speedup, noise = speedup / (1 + mixed.cost_of(LAYERS[:in_float])), noise * 0.5**in_float
        sqnr_db = 30 - 10 * math.log10(noise + 1e-9)
        trial = Trial(idea.title, idea.runtime, Status.OK, speedup=Estimate(speedup), sqnr_db=sqnr_db, file_bytes=1)
        trial = replace(trial, first_sqnr_db=sqnr_db)
        return replace(trial, status=Status.REJECTED, allowed_noise=1 / noise) if noise > 1 else trial


@pytest.fixture(autouse=True)
def planted_layers(monkeypatch):
    monkeypatch.setattr(mixed, "ranking", lambda *_: LAYERS)
    monkeypatch.setattr(mixed, "slowed", lambda *_: [])


def search_of(bench, runtime="onnxruntime", convolutions=0.0, fast_types=(), device="cpu", learnt=None, **options):
    machine = Machine("cpu", 8, list(fast_types), "Linux x86_64", "3")
    manifest = Manifest(origin="run", model="m", runtime=runtime, device=device, machine=machine, threads=8)
    subject = Subject(manifest, Options(**options), "float32", convolutions, 0.9 - convolutions, not convolutions)
    scope = Scope(subject, list(TUNERS), TUNERS, runtime != "pytorch", math.inf, lambda idea: None)
    return Search(bench, scope, learnt or Learnt(Sizes(1, 1, 1)), lambda: None)


def transformer(noise):
    def planted(idea):
        if "dynamic" not in idea.name:
            return 1.0, 0.0
        return 2.0 if "uint8" not in idea.name else 1.4, noise / (2 if "smoothed 0.7" in idea.name else 1)

    return planted


def test_gentler_forms_are_not_tried_once_a_faster_one_is_right():
    bench = PlantedBench(transformer(0.5))
    assert search_of(bench, threads=1).explore() == "onnxruntime dynamic int8"
    assert bench.names == ["openvino float32", "onnxruntime dynamic int8"]


def test_the_fewest_harmful_layers_are_left_in_float():
    bench = PlantedBench(transformer(12))
    assert search_of(bench, threads=1).explore() == "onnxruntime dynamic int8, smoothed 0.7, 3 in float"
    assert sum("in float" in name for name in bench.names) <= 3


def test_a_cnn_tries_static_int8_first_and_no_dynamic():
    bench = PlantedBench(lambda idea: (1.5 if "static" in idea.name else 1, 0))
    search = search_of(bench, convolutions=0.85, threads=1)
    assert search.explore() == bench.names[1] == "onnxruntime static int8"
    assert search.trials["onnxruntime dynamic int8"].status is Status.SKIPPED


@pytest.mark.parametrize(("fast_types", "has_uint8"), [((), True), (("int8", "bfloat16"), False)])
def test_what_is_tried_depends_on_the_cpu(fast_types, has_uint8):
    bench = PlantedBench(lambda idea: (2, 1e9) if idea.loses_precision else (1, 0))
    search_of(bench, "pytorch", fast_types=fast_types, threads=1).explore()
    assert any("uint8" in name for name in bench.names) == has_uint8
    assert ("pytorch bfloat16" in bench.names) != has_uint8


def test_on_a_gpu_options_are_stacked_and_nothing_is_quantised():
    gains = {"float16": 2, "bfloat16": 1.8, "tf32": 1.3, "channels-last": 1.2, "compiled": 1.3}

    def planted(idea):
        return math.prod(gains.get(part, 1) for part in idea.name.split(", ")) if not idea.builds else 0.9, 0

    bench = PlantedBench(planted)
    assert search_of(bench, "pytorch", 0.85, device="cuda").explore() == "pytorch float16, channels-last, compiled"
    assert not any("int8" in name or "openvino" in name or "thread" in name for name in bench.names)


def test_threads_are_tried_on_the_leader_unless_they_are_given():
    bench = PlantedBench(lambda idea: (1.5 if idea.options.get("threads") == 4 else 1, 0))
    assert search_of(bench).explore() == "onnxruntime 4 threads"
    assert search_of(bench, threads=8).explore() == ORIGINAL


def test_what_there_was_no_time_for_is_said_and_is_all_that_a_second_run_tries():
    first = PlantedBench(transformer(12), seconds=17)
    stopped = search_of(first, threads=1)
    stopped.explore()
    untried = [name for name, trial in stopped.trials.items() if trial.reason and trial.reason.is_a(says.time_ran_out)]
    assert len(first.names) == 3 and "onnxruntime dynamic int8, smoothed 0.5" in untried
    second = PlantedBench(transformer(12))
    resumed = search_of(second, learnt=Learnt(Sizes(1, 1, 1), stopped.trials), threads=1)
    assert resumed.explore() == "onnxruntime dynamic int8, smoothed 0.7, 3 in float"
    assert not set(first.names) & set(second.names)


def test_after_a_miss_on_held_out_examples_no_variant_that_is_as_inaccurate_leads():
    bench = PlantedBench(lambda idea: (2 if idea.runtime == "onnxruntime" else 2.2, 0.9) if idea.quantisers else (1, 0))
    search = search_of(bench, convolutions=0.85, threads=1)
    missed = search.trials[search.explore()]
    search.learn_from_miss(missed, 0.5)
    assert missed.name == "openvino static int8"
    assert search.trials["onnxruntime static int8"].reason.is_a(says.no_more_accurate_than)


@pytest.mark.parametrize("seed", range(30))
def test_the_leader_is_right_and_no_right_variant_that_was_tried_is_clearly_faster(seed):
    chance, known = random.Random(seed), {}

    def planted(idea):
        noise = 10 ** chance.uniform(-1, 2) if idea.loses_precision else 0
        return known.setdefault((idea.runtime, idea.name.partition(" in float")[0]), (chance.uniform(0.5, 3), noise))

    bench = PlantedBench(planted, seconds=chance.choice([20, 60, math.inf]))
    search = search_of(bench, chance.choice(["pytorch", "onnxruntime"]), chance.choice([0, 0.4, 0.85]))
    leader = search.trials[search.explore()]
    right = [trial.speedup.value for trial in search.trials.values() if trial.status is Status.OK]
    assert leader.status is Status.OK and 1.03 * leader.speedup.value >= max(right)
    assert len(bench.names) == len(set(bench.names))
