"""The answer of a tuning, in words."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from layerprof_probe.protocol.amounts import duration, plural

from ..text import tuning_notes as says
from .result import Status, Trial, Tuning


def sentence(tuning: Tuning) -> str:
    if winner := tuning.winner:
        trial = _trial(tuning, winner.name)
        examples = plural(trial.examples or 0, "example")
        basis = f"{examples} that the search never saw" if trial.held_out else f"the {examples} that it was given"
        return f"The winner is {winner.name}. It is {winner.speed.speed_up:.2f}× as fast, and passed on {basis}."
    tried = [each for each in tuning.trials[1:] if each.status is not Status.SKIPPED]
    if not tried:
        return "No variant could be tried, so keep the original."
    if all(each.status is Status.FAILED for each in tried):
        return "Every variant that was tried failed to be built or to run, so keep the original."
    was_cut_short = any(each.reason and each.reason.is_a(says.time_ran_out) for each in tuning.trials)
    nothing = "Nothing that there was time to try" if was_cut_short else "Nothing"
    if any(each.allowed_noise is not None and each.speedup and each.speedup.value > 1 for each in tried):
        return f"{nothing} is both clearly faster and still right, so keep the original."
    return f"{nothing} is clearly faster, so keep the original."


def figures(tuning: Tuning) -> Iterator[tuple[str, str, str]]:
    """Each has a label, a value and a detail."""
    if not (winner := tuning.winner):
        yield "Latency", duration(tuning.original_us), "the original's"
        return
    speed = winner.speed
    interval = "95% interval {:.2f} to {:.2f}×, ".format(*speed.interval) if speed.interval else ""
    yield "Speed-up", f"{speed.speed_up:.2f}×", f"{interval}timed anew against the original"
    detail = "one step"
    if speed.p95_us:
        detail = f"the mean of {plural(speed.examples or 0, 'example')}; p95 {' → '.join(map(duration, speed.p95_us))}"
    yield "Latency", f"{duration(speed.a_us)} → {duration(speed.b_us)}", detail


def lines(tuning: Tuning) -> Iterator[tuple[str, str]]:
    yield "Answer", sentence(tuning)
    for label, value, detail in figures(tuning):
        yield label, f"{value}  ({detail})"
    yield from conditions(tuning)


def conditions(tuning: Tuning) -> Iterator[tuple[str, str]]:
    for rule, found in tuning.winner.checks if tuning.winner else ():
        yield "Checked", f"{rule} is not broken: {found.text}" if rule else found.text
    if not tuning.winner:
        yield "Rules", ", ".join(tuning.rules) or "the outputs must be close"
    yield "Holds for", f"this machine: {tuning.machine}. Tune again on the one that will run the model."


def code(tuning: Tuning, folder: Path = Path()) -> list[str]:
    """What to write, to use the winner."""
    imports = [line for line in tuning.code if line.startswith("import ")]
    file = [f"file = {(folder / tuning.model_file).as_posix()!r}"] if tuning.model_file else []
    return [*imports, *file, *(line for line in tuning.code if line and line not in imports)]


def reasons(tuning: Tuning, statuses: Collection[Status] = tuple(Status)) -> list[tuple[str, str]]:
    """Why variants were not chosen: each status and reason once, with the names of all that have it."""
    names: dict[tuple[Status, str], list[str]] = defaultdict(list)
    for trial in tuning.trials:
        if trial.reason and trial.status in statuses and trial.name != tuning.chosen:
            names[trial.status, trial.reason.text].append(trial.name)
    order = list(Status)
    return [
        (f"{status.value.capitalize()}: {'; '.join(listed)}.", reason)
        for (status, reason), listed in sorted(names.items(), key=lambda each: order.index(each[0][0]))
    ]


def _trial(tuning: Tuning, name: str) -> Trial:
    return next(each for each in tuning.trials if each.name == name)
