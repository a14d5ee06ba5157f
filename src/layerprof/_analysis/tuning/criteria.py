"""Whether a variant is still right, and whether more examples could change that."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from layerprof_probe.protocol.notes import Note

from ..diff import gates
from ..diff.accuracy import Accuracy, Closeness, Example, Output
from ..diff.output_judge import CLOSE_COSINE
from ..diff.rules import Rule
from ..diff.verdicts import LEAST_WHOLE_CHANGE
from ..text import comparison_notes
from ..text import tuning_notes as says

#: In standard errors. With the first, about 1 choice in 100 misses on other examples. The second settles it early.
MARGIN, SURE = 2, 3
#: Examples are seldom independent, as crops of one photograph are not. So however many there are, the error's power on
#: others is taken to be uncertain by this share.
DRIFT = 0.06
#: The fewest examples on which a figure that is no count is settled in a variant's favour.
FEWEST_TO_PASS = 64
#: With no rule, class scores must keep this share of their labels.
USUAL_RULE = Rule("top1", 99)
#: A float32 variant further off than this has lost precision, or has a fault.
LOSSLESS_DB = 60
#: After a miss on the held-out examples, the error's power must shrink to a share between these.
LEAST_NOISE_LEFT, MOST_NOISE_LEFT = 0.5, 0.8
#: An SQNR on the first examples is seldom further than this from that on all of them.
SURE_DB = 3
#: Being close leaves this much room, and a margin is a tenth of it.
_CLOSE_MARGIN = (1 - CLOSE_COSINE) / 10
_COUNTS = ("top1", "tokens")
_RIGHT = (Closeness.SAME, Closeness.CLOSE)


@dataclass(frozen=True)
class Standing:
    #: Why it cannot be chosen.
    breach: Note | None
    #: Whether the examples that remain would hardly change that.
    is_settled: bool
    #: After a breach: about the share of its error's power that the rules allow.
    allowed_noise: float = 0.5


@dataclass(frozen=True)
class _Figure:
    rule: Rule
    value: float
    error: float
    found: Note
    #: In standard errors.
    margin: float
    is_forecast: bool = False


@dataclass(frozen=True)
class Criteria:
    rules: Sequence[Rule]
    #: Where there are no real inputs to judge a loss on.
    must_be_lossless: bool = False
    #: Of the variant. Its outputs may then be equal so far only because they are labels.
    loses_precision: bool = False
    #: Of the variant: whether it is the original's own float32 arithmetic, so that more than rounding is a fault.
    is_float32: bool = False
    #: Each variant that passed the search and then failed on the held-out examples, with the SQNR that others must
    #: beat. One that is no more accurate could pass there only by luck.
    floors: dict[str, float] = field(default_factory=dict)

    def standing(self, accuracy: Accuracy, output_share: float | None, total: int, margin: float) -> Standing:
        """`total` is the number of examples that it is to be judged on, of which the accuracy has the first."""
        if fault := self._fault(accuracy, output_share):
            return Standing(fault, True)
        worst = accuracy.worst("sqnr_db")
        only_rounds = self.only_rounds(accuracy)
        if self.must_be_lossless and not only_rounds:
            return Standing(says.not_lossless(worst.sqnr_db if worst else None), True)
        if self.is_float32 and not self.loses_precision and not only_rounds:
            return Standing(says.computes_something_else(worst.sqnr_db if worst else None), True)
        if not only_rounds and worst and (below := self.below_floor(worst.sqnr_db)):
            return below
        # Its errors are only rounding, so its figures are the original's own, and luck plays no part.
        margin = 0 if only_rounds else margin
        figures = [each for rule in self.rules for each in _figures(rule, accuracy, margin)]
        seen = len(accuracy.examples)
        short = [each for each in figures if each.value - each.margin * each.error < each.rule.limit]
        if short:
            first = short[0]
            is_broken = first.value < first.rule.limit and not first.is_forecast
            breach = (says.rule_broken if is_broken else says.too_near_the_limit)(
                str(first.rule), seen, first.found.text
            )
            is_lost = any(_is_lost(each, seen / total) for each in short)
            allowed = min(
                map(_allowed_noise, [each for each in figures if each.is_forecast and each in short] or short)
            )
            return Standing(breach, is_lost, allowed)
        if far := self._first_not_close(accuracy, total, margin):
            cosine = far.cosine or 0
            allowed = min(0.8, (1 - CLOSE_COSINE) / 1.5 / max(1e-9, 1 - cosine))
            return Standing(
                says.not_close(far.title, cosine, CLOSE_COSINE + (_CLOSE_MARGIN if margin else 0)),
                cosine < 1 - 3 * (1 - CLOSE_COSINE),
                allowed,
            )
        if only_rounds:
            return Standing(None, not any(rule.metric == "metric" for rule in self.rules))
        are_sure = all(
            each.rule.metric not in _COUNTS and each.value - SURE * each.error >= each.rule.limit for each in figures
        )
        return Standing(None, are_sure and seen >= FEWEST_TO_PASS)

    def only_rounds(self, accuracy: Accuracy) -> bool:
        worst = accuracy.worst("sqnr_db")
        is_same = worst is not None and (worst.sqnr_db or 0) >= LOSSLESS_DB and accuracy.closeness in _RIGHT
        return is_same and not self.loses_precision

    def raise_floor(self, name: str, sqnr_db: float, allowed_noise: float) -> None:
        self.floors[name] = sqnr_db - 10 * math.log10(max(LEAST_NOISE_LEFT, min(MOST_NOISE_LEFT, allowed_noise)))

    def below_floor(self, sqnr_db: float | None) -> Standing | None:
        name, floor_db = max(self.floors.items(), key=lambda each: each[1], default=("", -math.inf))
        if sqnr_db is None or sqnr_db >= min(floor_db, LOSSLESS_DB):
            return None
        return Standing(
            says.no_more_accurate_than(name), sqnr_db < floor_db - SURE_DB, 10 ** ((sqnr_db - floor_db) / 10)
        )

    @property
    def counts_labels(self) -> bool:
        return any(rule.metric in _COUNTS for rule in self.rules)

    def _fault(self, accuracy: Accuracy, output_share: float | None) -> Note | None:
        faults = accuracy.faults
        # The user's own measure may compare outputs of other lengths, such as a detector's boxes.
        if self.rules and all(rule.metric == "metric" for rule in self.rules):
            faults = [each for each in faults if not each.is_a(comparison_notes.outputs_differ_in_shape)]
            if output_share is not None and output_share < 1 - LEAST_WHOLE_CHANGE:
                faults.append(says.makes_less_output(100 * (1 - output_share)))
        return next(iter([*faults, *accuracy.unchecked]), None)

    def _first_not_close(self, accuracy: Accuracy, total: int, margin: float) -> Output | None:
        """An output that no rule covers must be close, and so must one whose labels are too few to show a rule."""
        if any(rule.metric not in _COUNTS for rule in self.rules):
            return None
        for output in accuracy.outputs:
            if not self._is_covered(output, accuracy, total) and not _is_close(output, margin):
                return output
        return None

    def _is_covered(self, output: Output, accuracy: Accuracy, total: int) -> bool:
        limits = [rule.limit for rule in self.rules if rule.metric == "top1" and rule is not USUAL_RULE]
        if not limits or output is not accuracy.worst_labels(may_guess=True):
            return False
        # The rule of three: with no change in n examples, the true share may be 3 in n.
        return 100 - 300 / total >= max(limits)


def _is_close(output: Output, margin: float) -> bool:
    return output.closeness in _RIGHT and (not margin or (output.cosine or 0) >= CLOSE_COSINE + _CLOSE_MARGIN)


def _figures(rule: Rule, accuracy: Accuracy, margin: float) -> list[_Figure]:
    """Where labels have a forecast, the margin is kept on that, which scatters far less than their count does."""
    measured = _measured(rule, accuracy, margin)
    risks = [each.risk_pct for each in accuracy.examples if each.risk_pct is not None]
    if rule.metric != "top1" or not margin or len(risks) < max(2, len(accuracy.examples) / 2):
        return [measured]
    risk_pct, error = statistics.fmean(risks), statistics.stdev(risks) / math.sqrt(len(risks))
    return [replace(measured, margin=0), _Figure(rule, 100 - risk_pct, error, says.forecast_is(risk_pct), margin, True)]


def _measured(rule: Rule, accuracy: Accuracy, margin: float) -> _Figure:
    outcome = gates.of_accuracy(rule, accuracy)
    own = [value for each in accuracy.examples if (value := _of_example(rule, each)) is not None]
    error = statistics.stdev(own) / math.sqrt(len(own)) if len(own) > 1 else 0
    value, found = -math.inf if outcome.value is None else outcome.value, outcome.note
    # Pooling lets examples with large values hide the rest, so the mean over examples must pass too.
    if rule.metric == "cosine" and own and statistics.fmean(own) < value:
        value = statistics.fmean(own)
        found = says.mean_cosine_is(value)
    if rule.metric == "cosine" and math.isfinite(value):
        error = math.hypot(error, DRIFT * (1 - value))
    elif rule.metric == "sqnr":
        error = math.hypot(error, 10 * math.log10(1 + DRIFT))
    return _Figure(rule, value, error, found, margin)


def _of_example(rule: Rule, example: Example) -> float | None:
    if rule.metric == "tokens":
        made = example.generated
        return 100 * (made.first_different_token - 1) / made.tokens if made and made.first_different_token else 100
    if rule.metric == "sqnr":
        # Equal values would make the scatter huge.
        return example.sqnr_db and min(example.sqnr_db, rule.limit + 20)
    return {"top1": example.top1_agreement_pct, "cosine": example.cosine, "metric": example.metric}[rule.metric]


def _is_lost(figure: _Figure, seen_share: float) -> bool:
    if figure.value + (SURE - figure.margin / 2) * figure.error < figure.rule.limit:
        return True
    # Even if no other label changed, too many would have.
    changed_pct = (100 - figure.value + figure.margin * figure.error) * seen_share
    return figure.rule.metric in _COUNTS and changed_pct > 100 - figure.rule.limit


def _allowed_noise(figure: _Figure) -> float:
    limit, value = figure.rule.limit, figure.value - max(1, figure.margin) * figure.error
    if not math.isfinite(value) or figure.rule.metric == "metric":
        return 0.5
    if figure.rule.metric == "sqnr":
        return float(10 ** ((value - limit) / 10))
    if figure.rule.metric == "cosine":
        return (1 - limit) / (1 - value)
    # Labels change in proportion to the error's size, which is the root of its power.
    return ((100 - limit) / (100 - value)) ** 2
