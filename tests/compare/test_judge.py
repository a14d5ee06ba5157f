"""The judge of outputs, on arrays that the tests make."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from layerprof._analysis.diff import gates, rules
from layerprof._analysis.diff.accuracy import Closeness, Kind
from layerprof._analysis.diff.judge import Judge
from layerprof_probe.protocol.values import END_OF_TEXT, NEXT_TOKEN_SCORES, TEXT, TOKENS, unreadable

DAMAGES = {
    "zeroed": lambda part, spread: 0 * part,
    "negated": lambda part, spread: -part,
    "shifted": lambda part, spread: part + 1.05 * spread,
    "made NaN": lambda part, spread: part * np.nan,
}


def judged(pairs, inputs=None, **options):
    judge = Judge(**options)
    for number, pair in enumerate(pairs):
        a, b = (side if isinstance(side, dict) else {"y": np.asarray(side)} for side in pair)
        judge.add(str(number), a, b, inputs or {})
    return judge.result()


def status(rule, accuracy):
    return gates.of_accuracy(rules.parse(rule), accuracy).status


def joined_parts(random):
    """For each part, its values in each example; and the axis that they are joined along."""
    examples, rank = random.integers(1, 5), random.integers(2, 5)
    shape, axis = list(random.integers(3, 8, rank)), random.integers(rank)
    parts = []
    for _ in range(random.integers(2, 4)):
        shape[axis] = random.choice([1, 2, 4, 20])
        draw = random.choice([random.standard_normal, random.random])
        scale = 10.0 ** random.integers(0, 10)
        parts.append(scale * (draw((examples, *shape)) + random.choice([0, 0, 5])))
    return parts, axis + 1


@settings(max_examples=250)
@given(st.integers(0, 10**6), st.sampled_from(list(DAMAGES)), st.sampled_from([0, 1e-6, 1e-3]))
def test_a_damaged_part_is_never_close_and_a_faithful_output_always_is(seed, damage, noise):
    random = np.random.default_rng(seed)
    parts, axis = joined_parts(random)
    others = [part * (1 + noise * random.standard_normal(part.shape)) for part in parts]
    a, b = (np.concatenate(side, axis).astype(np.float32) for side in (parts, others))
    assert judged(zip(a, b, strict=True)).closeness is (Closeness.CLOSE if noise > 1e-5 else Closeness.SAME)
    place = random.integers(len(parts))
    others[place] = DAMAGES[damage](others[place], parts[place].std())
    b = np.concatenate(others, axis).astype(np.float32)
    assert judged(zip(a, b, strict=True)).closeness is Closeness.DIFFERENT


@given(st.integers(0, 10**6), st.integers(2, 30), st.sampled_from(["scores", "probabilities", "ids", "float ids"]))
def test_permuted_labels_are_never_close(seed, classes, form):
    random = np.random.default_rng(seed)
    scores, order = 1e3 + random.normal(size=(16, classes)), np.roll(np.arange(classes), 1)
    boxes = 1e6 * random.random((16, 4))
    make = {
        "scores": lambda scores: scores,
        "probabilities": lambda scores: np.exp(scores - 1e3) / np.exp(scores - 1e3).sum(1, keepdims=True),
        "ids": lambda scores: 50_000 + scores.argmax(1),
        "float ids": lambda scores: np.c_[boxes, 50_000 + scores.argmax(1)],
    }[form]
    assert judged([(make(scores), make(scores[:, order]))]).closeness is Closeness.DIFFERENT


@given(st.integers(0, 10**6), st.sampled_from([1, 3, 20]), st.sampled_from(["embedding", "rectified", "softmax"]))
def test_rounding_as_in_int8_is_close_whatever_the_channels_scales(seed, examples, form):
    random = np.random.default_rng(seed)
    scales = np.ones(384)
    if form == "embedding":
        scales[[100, 200, 300]] = 1e-7, 1e-30, 12
    exact = random.normal(size=(examples, 1, 384))
    a, b = (scales * each for each in (exact, exact + 0.03 * random.normal(size=exact.shape)))
    if form == "rectified":
        offsets = random.normal(size=384)
        a, b = (np.maximum(0, each + offsets) for each in (a, b))
    if form == "softmax":
        a, b = (np.exp(2 * each) / np.exp(2 * each).sum(-1, keepdims=True) for each in (a, b))
    assert judged(zip(a, b, strict=True)).closeness is Closeness.CLOSE


def test_scores_beside_boxes_have_their_own_figures():
    random = np.random.default_rng(0)
    a = np.concatenate([640 * random.random((1, 4, 50)), random.random((1, 6, 50))], 1)
    b = a * np.r_[np.ones(4), np.full(6, 0.9)][:, None]
    (output,) = (accuracy := judged([(a, b)])).outputs
    assert (output.part, output.kind, output.sqnr_db) == ("[:, 4:10]", Kind.JOINED, pytest.approx(20))
    assert status("sqnr<30", accuracy) is gates.Status.BROKEN and status("top1<99", accuracy) is gates.Status.UNDECIDED


@pytest.mark.parametrize("masked", [-1e4, -1e9, np.finfo(np.float32).min, -np.inf])
def test_a_mask_hides_nothing_wherever_it_lies(masked):
    random = np.random.default_rng(0)
    a, b = random.normal(size=(2, 32, 50)).astype(np.float32)
    is_masked = random.random(a.shape) < 0.7
    a[is_masked] = b[is_masked] = masked
    assert judged([(a, a)]).closeness is Closeness.SAME and judged([(a, b)]).outputs[0].cosine < 0.2


def test_whole_numbers_masks_and_texts_are_equal_or_not():
    for a, b in [([50_000, 50_001], [50_000, 50_002]), ([True, True], [True, False]), (["a", "b"], ["a", "c"])]:
        assert judged([(a, a)]).closeness is Closeness.SAME
        (output,) = judged([(a, b)]).outputs
        assert (output.closeness, output.cosine, output.labels.changed) == (Closeness.DIFFERENT, 0.5, 1)


@pytest.mark.parametrize("odd", [np.zeros((0, 4), np.float32), unreadable("Tracker")])
def test_what_is_empty_or_unreadable_is_named_and_passes_no_rule(odd):
    outputs = {"scores": np.float32([[1, 2.5]]), "boxes": odd}
    accuracy = judged([(outputs, outputs)])
    assert accuracy.closeness is Closeness.UNCHECKED and "boxes" in accuracy.unchecked[0].text
    assert {status(rule, accuracy) for rule in ("cosine<0.9", "sqnr<1", "top1<50")} == {gates.Status.UNDECIDED}


def test_an_output_that_is_empty_in_some_examples_is_judged_on_the_others():
    empty, full = np.zeros((0, 2)), np.array([[1.5, 2]])
    assert judged([(empty, empty), (full, full)]).closeness is Closeness.SAME
    assert judged([(full, full), (full, empty)]).closeness is Closeness.DIFFERENT


def test_changed_labels_are_counted_with_an_interval_that_warns_where_it_crosses_the_limit():
    pairs = [([[0.1, 0.9]], [[0.1, 0.9]])] * 39 + [([[0.49, 0.51]], [[0.51, 0.49]])]
    accuracy = judged(pairs)
    labels = accuracy.worst_labels().labels
    assert (labels.changed, labels.count) == (1, 40) and labels.pct.interval == pytest.approx((87.12, 99.56), abs=0.01)
    assert (accuracy.examples[-1].a_label, accuracy.examples[-1].b_label) == (1, 0)
    outcomes = [gates.of_accuracy(rules.parse(f"top1<{limit}"), accuracy) for limit in (80, 97.5, 99, 99.9)]
    assert [each.status is gates.Status.KEPT for each in outcomes] == [True, True, False, False]
    assert [each.warning is not None for each in outcomes] == [False, True, True, False]


@pytest.mark.parametrize(
    ("shape", "axis", "input_shape", "is_softmax"),
    [
        ((1, 16, 16, 4), -1, (1, 8), False),
        ((1, 4, 16, 16), 1, (1, 8), False),
        ((1, 12, 20, 21), -1, (1, 8), True),
        ((1, 21, 12, 20), 1, (1, 3, 12, 20), False),
        ((1, 4, 100), 1, (1, 8, 100), False),
        ((1, 9, 30), -1, (1, 9), False),
        ((1, 10, 1, 1), 1, (1, 8), False),
        ((1, 32, 8, 8), 1, (1, 3, 32, 32), False),
        ((1, 16, 8, 8), 1, (1, 16), False),
    ],
)
def test_labels_are_read_along_the_classes(shape, axis, input_shape, is_softmax):
    random = np.random.default_rng(0)
    a = random.normal(size=(30, *shape))
    a, b = a, a + 0.05 * random.normal(size=a.shape)
    if is_softmax:
        a, b = (np.exp(each) / np.exp(each).sum(axis, keepdims=True) for each in (a, b))
    changed = [x.argmax(axis) != y.argmax(axis) for x, y in zip(a, b, strict=True)]
    accuracy = judged(zip(a, b, strict=True), {"x": np.zeros(input_shape)}, has_labels=True)
    labels = accuracy.worst_labels().labels
    assert (labels.changed, labels.count) == (np.sum(changed), np.size(changed))
    assert [each.top1_agreement_pct for each in accuracy.examples] == pytest.approx(
        [100 - 100 * x.mean() for x in changed]
    )


def test_an_axis_that_cannot_be_told_passes_only_if_both_do():
    a = np.zeros((1, 4, 50))
    a[0, :, 0], a[0, 0, 1:], a[0, 1, 1:] = 1.5, 1.1, 1.09
    b = a.copy()
    b[0, 1, 1:6] = 1.11
    output = judged([(a, b)], has_labels=True).worst_labels()
    assert (output.labels.changed, output.labels.count, output.reading) == (5, 50, "the largest along axis 1")


@pytest.mark.parametrize(
    ("a", "b"), [([[0.9, 0.51, 0.1]], [[0.9, 0.49, 0.1]]), ([[0.51]], [[0.49]]), ([[0.01]], [[-0.01]])]
)
def test_scores_that_stand_alone_are_held_against_a_threshold(a, b):
    steady = np.array(a) * (-3 if a == [[0.01]] else 0.3)
    accuracy = judged([(a, b)] + [(steady, steady)] * 9, has_labels=True)
    assert accuracy.worst_labels().labels.changed == 1 and status("top1<95", accuracy) is gates.Status.BROKEN


def test_a_background_does_not_hide_that_the_only_object_is_lost():
    a = np.full((1, 1, 64, 64), -9.5) + np.random.default_rng(0).normal(size=(1, 1, 64, 64))
    a[..., :3, :3] = 0.2
    b = np.where(a > 0, -0.2, a)
    accuracy = judged([({"mask": a}, {"mask": b})] * 10)
    assert accuracy.closeness is Closeness.DIFFERENT and accuracy.outputs[0].title == "mask (class 1)"
    assert {status(rule, accuracy) for rule in ("top1<99", "cosine<0.99")} == {gates.Status.BROKEN}


def test_a_rare_class_that_is_wiped_out_breaks_the_rule():
    pairs = [([[0.1, 0.9] if number < 6 else [0.9, 0.1]], [[0.9, 0.1]]) for number in range(200)]
    assert status("top1<90", judged(pairs, has_labels=True)) is gates.Status.BROKEN


def test_one_large_dimension_is_no_label_that_stays():
    values = np.random.default_rng(0).normal(size=(50, 2, 1, 5))
    values[..., 0] = 6
    values[:, 1, :, 1] = -values[:, 0, :, 1]
    assert status("top1<99", judged(values, has_labels=True)) is gates.Status.UNDECIDED


def test_an_example_that_is_repeated_to_fill_a_batch_has_one_label():
    a, b = np.tile([[0.2, 0.8]], (8, 1)), np.tile([[0.8, 0.2]], (8, 1))
    accuracy = judged([(a, a), (a, b)], {"x": np.zeros((1, 5))}, batch=8)
    assert (accuracy.worst_labels().labels.count, accuracy.examples[1].b_label) == (2, 0)


def test_what_is_taken_for_padding_is_said_if_it_differs_and_is_never_boxes():
    mask = {"attention_mask": np.array([[1, 1, 1, 0]])}
    tags = judged([([[1, 2, 3, 4]], [[1, 2, 0, 0]])], mask)
    assert (tags.outputs[0].labels.changed, tags.outputs[0].labels.count) == (1, 3) and tags.notes[0].warning
    a = np.random.default_rng(0).random((1, 4, 4))
    b = a * np.array([1, 1, 1, -1])[:, None]
    assert judged([({"boxes": a}, {"boxes": b})], mask).closeness is Closeness.DIFFERENT


def test_a_decoders_outputs_have_the_decoders_padding():
    a = np.random.default_rng(0).normal(size=(1, 6, 8))
    b = a * np.array([1, 1, 1, -1, 1, 0])[:, None]
    inputs = {"attention_mask": np.array([[1, 1, 0, 0, 0, 0]]), "decoder_input_ids": np.ones((1, 6), int)}
    for mask, closeness in [([1] * 5 + [0], Closeness.DIFFERENT), ([1] * 3 + [0] * 3, Closeness.SAME)]:
        assert judged([(a, b)], inputs | {"decoder_attention_mask": np.array([mask])}).closeness is closeness
    assert judged([(a, b)], inputs).closeness is Closeness.DIFFERENT


def test_padding_that_wins_the_label_is_not_the_same():
    mask, a = np.array([[1, 1, 1, 0]]), np.array([[1.0, 3.0, 2.0, -1e9]])
    pairs = [({"logits": a}, {"logits": np.where(mask, a, 9.0)})]
    assert judged(pairs, {"attention_mask": mask}).closeness is Closeness.DIFFERENT


def test_padding_is_not_compared():
    a = np.random.default_rng(0).normal(size=(1, 6, 8))
    b, mask = a.copy(), np.array([[1, 1, 1, 1, 0, 0]])
    b[:, 4:] = 0
    assert judged([(a, b)], {"attention_mask": mask}).closeness is Closeness.SAME
    assert judged([(a, b)], {"attention_mask": mask[:, ::-1]}).closeness is Closeness.DIFFERENT


def test_a_generation_gives_where_it_parts_and_the_divergence_along_as_text():
    def side(tokens, text, chances):
        scores = np.log(np.tile(chances, (1, 4, 1)))
        return {TOKENS: np.array([tokens]), TEXT: np.array([text]), NEXT_TOKEN_SCORES: scores}

    a, b = side([5, 6, 7, END_OF_TEXT], "one", [0.5, 0.5]), side([5, 6, 7, 8], "two", [0.25, 0.75])
    accuracy = judged([(a, b), (a, a)], is_generation=True)
    parted, same = (each.generated for each in accuracy.examples)
    assert (parted.a_text, parted.b_text, parted.first_different_token) == ("one", "two", 4)
    assert parted.divergence == pytest.approx(0.5 * np.log(2) + 0.5 * np.log(2 / 3))
    assert (same.first_different_token, same.divergence, accuracy.tokens.same, accuracy.tokens.count) == (None, 0, 6, 7)
    assert status("tokens<90", accuracy) is gates.Status.BROKEN


@pytest.mark.parametrize(
    ("rule", "said"),
    [
        ("speed<2", "The rules are latency>N%"),
        ("top1<0.99", "'top1<99'"),
        ("cosine>0.99", "'cosine<0.99'"),
        ("latency", "in quotes"),
    ],
)
def test_a_bad_rule_is_told_what_would_work(rule, said):
    with pytest.raises(rules.InputError, match=said):
        rules.parse(rule)


@pytest.mark.parametrize(("name", "inputs"), [("audio", {}), ("y", {"x": np.zeros((1, 4000))})])
def test_a_quiet_stretch_of_sound_is_no_part_but_a_ruined_one_is(name, inputs):
    clips = np.random.default_rng(0).normal(size=(10, 1, 4000)) * np.r_[np.full(400, 2e-4), np.full(3600, 0.2)]
    rounded = np.round(clips * 2048) / 2048
    (output,) = judged([({name: a}, {name: b}) for a, b in zip(clips, rounded, strict=True)], inputs).outputs
    assert output.sqnr_db == pytest.approx(10 * np.log10((clips**2).sum() / ((rounded - clips) ** 2).sum()))
    rounded[..., 1000:1010] = 0
    accuracy = judged([({name: a}, {name: b}) for a, b in zip(clips, rounded, strict=True)], inputs)
    assert accuracy.closeness is Closeness.DIFFERENT


def test_each_of_two_joined_softmaxes_has_a_label():
    random = np.random.default_rng(0)
    sure, unsure = 30 * random.normal(size=(200, 1, 10)), 0.2 * random.normal(size=(200, 1, 8))
    changed = unsure + 0.07 * random.normal(size=unsure.shape)

    def joined(*heads):
        return np.concatenate([np.exp(each) / np.exp(each).sum(-1, keepdims=True) for each in heads], -1)

    pairs = zip(joined(sure, unsure), joined(sure, changed), strict=True)
    labels = judged([({"probs": a}, {"probs": b}) for a, b in pairs]).worst_labels().labels
    assert labels.changed == (unsure.argmax(-1) != changed.argmax(-1)).sum() > 20


def test_a_rule_on_labels_is_not_judged_on_prices():
    changes = np.random.default_rng(0).normal(size=(50, 1, 1))
    assert status("top1<99", judged(zip(500 + changes, 500 - changes, strict=True))) is gates.Status.UNDECIDED


def test_an_example_that_is_ruined_all_over_has_the_figures_of_all_of_it():
    random = np.random.default_rng(0)
    a = random.normal(size=(20, 1, 128)) * np.tile([1, 1, 0.003, 1], 5)[:, None, None]
    b = a + 0.01 * random.normal(size=128)
    expected = 10 * np.log10((a**2).sum((1, 2)) / ((b - a) ** 2).sum((1, 2)))
    assert [each.sqnr_db for each in judged(zip(a, b, strict=True)).examples] == pytest.approx(expected)


def test_small_logits_with_the_same_error_as_the_rest_are_no_part():
    a = np.array([[3.1, 0.2, -0.1, -1.9, 0.3]])
    b = a + np.array([0.5, -0.6, 0.45, 0.55, -0.5])
    accuracy = judged([({"logits": a}, {"logits": b})])
    expected = pytest.approx(10 * np.log10((a**2).sum() / ((b - a) ** 2).sum()))
    assert (accuracy.outputs[0].sqnr_db, accuracy.examples[0].sqnr_db) == (expected, expected)


def test_a_large_mean_does_not_carry_a_ruined_output_past_a_rule():
    values = np.random.default_rng(0).standard_normal((4, 64)).astype(np.float32)
    accuracy = judged([(1000 + values, 1000 - values)])
    assert [status(rule, accuracy) for rule in ("cosine<0.999", "sqnr<30")] == [gates.Status.BROKEN] * 2


def test_a_rule_that_holds_for_all_examples_together_names_the_ruined_ones():
    large, small = (scale * np.random.default_rng(0).standard_normal((1, 64)) for scale in (1, 0.001))
    outcome = gates.of_accuracy(rules.parse("cosine<0.99"), judged([(large, large)] * 5 + [(small, -small)]))
    assert outcome.status is gates.Status.KEPT and outcome.warning.figures["examples"] == 1


def test_a_metric_of_hits_and_misses_has_an_interval_within_0_and_1():
    judge = Judge()
    for number in range(10):
        judge.add(str(number), {"y": np.ones(2)}, {"y": np.ones(2)}, {}, metric=float(number > 0))
    assert judge.result().metric.interval == pytest.approx((0.596, 0.982), abs=0.001)


def test_a_model_that_gives_each_columns_mean_is_not_close():
    means = np.array([[100.0, 140, 180, 220]])
    values = means + 4 * np.random.default_rng(0).standard_normal((50, 1, 4))
    ignoring, faithful = judged([(each, means) for each in values]), judged([(each, each + 0.1) for each in values])
    assert (ignoring.closeness, status("cosine<0.99", ignoring)) == (Closeness.DIFFERENT, gates.Status.BROKEN)
    assert (faithful.closeness, status("cosine<0.99", faithful)) == (Closeness.CLOSE, gates.Status.KEPT)
