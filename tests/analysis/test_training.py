"""What is said of two scripts' losses."""

import pytest

from layerprof._analysis.diff import training
from layerprof_probe.protocol.trials import Sampled, StepValues, TrialResult


def run(loss_at, gradient=1.0):
    steps = [StepValues([loss_at(step)]) for step in range(60)]
    steps[0].gradients = {"weight": Sampled(gradient, [gradient])}
    return TrialResult([], None, None, steps)


@pytest.mark.parametrize(
    ("loss_at", "gradient", "said"),
    [
        (lambda step: 2, 1, "are the same in the first 60 steps"),
        (lambda step: 2.0005, 1.001, "as closely as rounding allows"),
        (lambda step: 2.04, 1.1, "only as closely as a lower precision would"),
        (lambda step: 2 + 0.005 * max(0, step - 30), 1, "equal for 31 steps, and then differ"),
        (lambda step: 2.01 if step == 59 else 2, 1, "equal for 59 steps, and then differ"),
        (lambda step: 2.0001 + 0.002 * step, 1.001, "drift apart"),
        (lambda step: 3, 2, "does not compute what A does"),
    ],
)
def test_the_verdict(loss_at, gradient, said):
    assert said in training.agreement([run(lambda step: 2)] * 3, [run(loss_at, gradient)] * 3).text
