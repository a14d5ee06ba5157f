"""What is said of trials of a script."""

import math

from layerprof_probe.protocol.amounts import duration, plural
from layerprof_probe.protocol.notes import note, warning


def before_trials(scripts: list[str]) -> str:
    return (
        f"This runs {' and '.join(scripts)} several times, for a few steps. What Python, the framework and safetensors "
        "write goes to a temporary folder, and the usual experiment trackers are switched off. These cannot be held "
        "back: the writes of other native libraries and of programs that a script starts, and the network."
    )


def _pct(value: float) -> str:
    return f"{value:.2g}%" if value < 10 else f"{value:.0f}%"


def _by(pct: float) -> str:
    return f"differ by {_pct(pct)}" if math.isfinite(pct) else "are not finite in only one of the runs"


@note
def nothing_to_check() -> str:
    return "No loss, gradient or output was seen, so it cannot be checked."


@warning
def script_is_not_repeatable(found: str) -> str:
    return f"With the same seed, the script differs from itself, so no change can be checked. Seed it fully. {found}"


@note
def first_step_differs(what: str, pct: float, limit_pct: float) -> str:
    return f"The first step's {what} {_by(pct)}, and {_pct(limit_pct)} is allowed."


@note
def one_tensor_differs(what: str, name: str, pct: float) -> str:
    return f"The first step's {what} {_by(pct)} in {name}."


@note
def later_steps_differ(what: str, pct: float) -> str:
    return f"After the first step, the {what} {_by(pct)}."


@note
def losses_differ(pct: float, limit_pct: float) -> str:
    return f"The losses {_by(pct)}, and {_pct(limit_pct)} is allowed."


@warning
def values_not_checked() -> str:
    return "No losses were seen, so nothing says that B still computes the same."


@note
def values_are_the_same(what: str, steps: int) -> str:
    return f"The {what} are the same" + (
        f" in the first {plural(steps, 'step')}. Later ones were not run." if steps else "."
    )


@note
def values_agree(what: str, loss_pct: float, first_pct: float, is_rounding: bool, steps: int) -> str:
    how = "as closely as rounding allows" if is_rounding else "only as closely as a lower precision would"
    if what != "losses":
        return f"The {what} agree {how}: to {_pct(first_pct)}."
    return (
        f"The losses of {plural(steps, 'step')} agree {how}: to {_pct(loss_pct)}, and the first step's gradients to "
        f"{_pct(first_pct)}."
    )


@warning
def losses_drift_apart(worst_pct: float, steps: int, equal_steps: int) -> str:
    apart = f"by up to {_pct(worst_pct)} within {plural(steps, 'step')}"
    if equal_steps > 1:
        return f"B does not train as A does. The losses are equal for {equal_steps:,} steps, and then differ, {apart}."
    return (
        f"The losses agree at first, and then drift apart, {apart}. Rounding can grow like that, and so can a change "
        "in training: check a longer run."
    )


@warning
def random_numbers_differ(apart_pct: float, when_forced: str) -> str:
    return (
        f"B shuffles or draws its data differently from A, so their results are {_pct(apart_pct)} apart. Changing a "
        "loader's workers does that harmlessly; a changed seed or sampler may not. With the same data forced on "
        f"both: {when_forced}"
    )


@warning
def values_do_not_agree(what: str, found: str, model_draws: bool) -> str:
    draws = " The model draws random numbers, which B may only draw in another order." if model_draws else ""
    return f"B does not compute what A does, with the same seed. {found}{draws}"


@note
def trial_checked(what: str, first_pct: float | None, loss_pct: float | None, steps: int) -> str:
    def closeness(pct: float) -> str:
        return f"within {_pct(pct)}" if pct else "identical"

    parts = [] if first_pct is None else [f"the first step's {what} are {closeness(first_pct)}"]
    if loss_pct is not None:
        parts.append(f"the losses of {plural(steps, 'step')} are {closeness(loss_pct)}")
    return f"on the same data, {', and '.join(parts)}."


@note
def trial_failed(last_line: str) -> str:
    return f"The script failed with it: {last_line}"


@note
def trial_hung(seconds: float) -> str:
    return f"The script made no progress with it for {seconds:.0f} s, and was stopped."


@note
def trial_ended_early(steps: int, plain_steps: int) -> str:
    return f"The script ended after {plural(steps, 'timed step')} with it, and after {plain_steps} without."


@note
def gain_is_not_clear() -> str:
    return "It is not clearly faster."


@note
def no_gain_on_top(best: str) -> str:
    return f"It is not clearly faster than {best} alone."


@note
def combination_replaced() -> str:
    return "Later runs pointed to another combination."


@note
def no_time_for_trial() -> str:
    return "The time ran out. Raise --time."


@warning
def faster_change_unconfirmed(name: str, speed_up: float) -> str:
    return f"{name} looked faster, at {speed_up:.2f}×, but had too few runs to be sure of. Raise --time to confirm it."


@note
def loop_partly_timed(steps: int, unseen_us: float) -> str:
    return (
        f"The trials' {plural(steps, 'step')} leave out the loop's other work, of {duration(unseen_us)} a step. It "
        "is counted as unchanged. To time it too, raise --steps and --time."
    )


@note
def cost_is_repaid(startup_us: float, steps: float) -> str:
    return f"The winner starts {duration(startup_us)} later, and wins that back in {math.ceil(steps):,} steps."
