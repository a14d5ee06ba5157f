import numpy as np
import pytest

from layerprof._analysis.diff.judge import Judge
from layerprof._analysis.diff.rules import parse
from layerprof._analysis.text import tuning_notes as says
from layerprof._analysis.tuning.criteria import MARGIN, USUAL_RULE, Criteria
from layerprof._measure.runner import Example
from layerprof._measure.tune.examples import Examples, Sizes, Split

RANDOM = np.random.default_rng(0)


def standing(pairs, *rules, total=None, margin=MARGIN, **more):
    judge = Judge(has_labels=True)
    for number, (a, b) in enumerate(pairs):
        judge.add(str(number), a, b, {})
    criteria = Criteria([parse(each) if isinstance(each, str) else each for each in rules], **more)
    return criteria.standing(judge.result(), judge.output_share, total or len(pairs), margin)


def scores(count, shift=0.0):
    made = [np.array([[3, 1, -4]], np.float32) + RANDOM.normal() for _ in range(count)]
    return [({"logits": a}, {"logits": 1.01 * a + shift}) for a in made]


def embeddings(noises, scales=None):
    made = [RANDOM.normal(size=(1, 64)) * scale for scale in scales or [1] * len(noises)]
    return [
        ({"embedding": a}, {"embedding": a + RANDOM.normal(size=a.shape) * a.std() * noise})
        for a, noise in zip(made, noises, strict=True)
    ]


def whole(count, changed):
    return [({"y": np.array([1])}, {"y": np.array([1 + (number < changed)])}) for number in range(count)]


def binary(random, count, noise):
    """Its margins are spread evenly from -5 to 5, so an error of 0.125 changes 1% of the labels."""
    margins = random.uniform(-5, 5, count)
    sides = margins, margins + random.normal(0, noise, count)
    return [tuple({"logits": np.array([[each, -each]])} for each in pair) for pair in zip(*sides, strict=True)]


def test_a_count_needs_a_margin_in_the_search_and_none_on_held_out_examples():
    pairs = whole(400, 4)
    assert standing(pairs, "top1<98.5").breach.is_a(says.too_near_the_limit)
    assert standing(pairs, "top1<98.5", margin=0).breach is None
    assert standing(pairs, "top1<99.5", margin=0).breach.is_a(says.rule_broken)


def test_a_count_is_settled_early_only_against_a_variant():
    assert not standing(whole(64, 0), "top1<99", total=500, loses_precision=True).is_settled
    assert not standing(whole(64, 1), "top1<99", total=500).is_settled
    assert standing(whole(64, 4), "top1<99", total=500).is_settled


@pytest.mark.parametrize("seed", range(3))
def test_labels_that_stay_by_luck_do_not_pass(seed):
    random = np.random.default_rng(seed)
    lucky = [(a, b) for a, b in binary(random, 150, 0.25) if a["logits"].argmax() == b["logits"].argmax()]
    assert standing(lucky, "top1<99", margin=0).breach is None
    assert standing(lucky, "top1<99").breach.is_a(says.too_near_the_limit)
    assert standing(binary(random, 150, 0.01), "top1<99").breach is None


def test_examples_with_large_values_do_not_hide_the_others():
    pairs = embeddings([0.01] * 8 + [0.3] * 8, scales=[100] * 8 + [1] * 8)
    assert standing(pairs, "cosine<0.99", margin=0).breach.is_a(says.rule_broken)


def test_an_output_that_no_rule_covers_must_be_close():
    pairs = [({**a, **c}, {**b, **d}) for (a, b), (c, d) in zip(scores(40), embeddings([1] * 40), strict=True)]
    assert standing(pairs, "top1<90").breach.subjects["output"][0].startswith("embedding")


def test_labels_that_are_too_few_to_show_a_rule_do_not_excuse_their_scores():
    one_class = scores(40, shift=3)
    assert "labels show nothing" in standing(one_class, "top1<90").breach.text
    other_class = [tuple({"logits": side["logits"][..., ::-1]} for side in pair) for pair in one_class[:20]]
    pairs = other_class + one_class[20:]
    assert standing(pairs, "top1<90").breach is None
    assert standing(pairs, "top1<99").breach.is_a(says.not_close)
    assert standing(pairs, USUAL_RULE, total=1000).breach.is_a(says.not_close)


def test_with_no_real_inputs_only_rounding_passes():
    assert standing(embeddings([1e-6]), must_be_lossless=True).breach is None
    assert standing(embeddings([1e-2]), must_be_lossless=True).breach.is_a(says.not_lossless)


@pytest.mark.parametrize("b", [np.full((1, 64), np.nan), np.ones((1, 32))])
def test_a_fault_is_settled_at_once(b):
    found = standing([({"x": RANDOM.normal(size=(1, 64))}, {"x": b})], "cosine<-1", total=100)
    assert found.breach and found.is_settled


def test_no_held_out_example_is_searched_on_or_repeats_one_that_is(tmp_path):
    listed = []
    for number in range(60):
        np.savez(tmp_path / f"{number}.npz", ids=np.full((1, 3 + number % 40), number % 40))
        listed.append(Example(str(number), tmp_path / f"{number}.npz"))
    split = Split.of(Examples.of(listed), Sizes(100, 100, 8))
    search, held_out = ({int(each.name) % 40 for each in part} for part in (split.search, split.held_out))
    assert len(search) == len(held_out) == 20 and not search & held_out
    assert {int(each.name) for each in split.search[:2]} == {0, 39}
    assert set(split.calibration) <= set(split.search)
