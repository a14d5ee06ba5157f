"""The answer of a tuning, in words."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from layerprof_probe.protocol.amounts import duration, plural, size

from ..text import script_notes
from ..text import tuning_notes as says
from .result import ScriptCosts, Status, Trial, Tuning


def sentence(tuning: Tuning) -> str:
    if tuning.winner and tuning.is_script:
        speed = tuning.winner.speed
        saved = f"{speed.speed_up:.2f}× as fast, which saves {1 - 1 / speed.speed_up:.0%} of its time"
        return f"With {tuning.winner.name}, the loop is {saved}."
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
    reasons = [each.reason for each in tuning.trials if each.reason]
    if unrepeatable := next((each for each in reasons if each.is_a(script_notes.script_is_not_repeatable)), None):
        return unrepeatable.text
    was_cut_short = any(each.is_a(says.time_ran_out, script_notes.no_time_for_trial) for each in reasons)
    nothing = "Nothing that there was time to try" if was_cut_short else "Nothing"
    wrong = [
        each for each in tried if each.allowed_noise is not None or (each.costs and each.status is Status.REJECTED)
    ]
    if any(each.speedup and each.speedup.value > 1 for each in wrong):
        return f"{nothing} is both clearly faster and still right, so keep the original."
    return f"{nothing} is clearly faster, so keep the original."


def figures(tuning: Tuning) -> Iterator[tuple[str, str, str]]:
    """Each has a label, a value and a detail."""
    if not (winner := tuning.winner):
        yield "Latency", duration(tuning.original_us), "the original's"
        return
    speed = winner.speed
    interval = "95% interval {:.2f} to {:.2f}×, ".format(*speed.interval) if speed.interval else ""
    how = f"from {plural(speed.processes, 'run')} a side" if tuning.is_script else "timed anew against the original"
    yield "Speed-up", f"{speed.speed_up:.2f}×", f"{interval}{how}"
    detail = "the whole loop, for each step" if tuning.is_script else "one step"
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
    if tuning.winner and (costs := _trial(tuning, tuning.winner.name).costs):
        yield "Alters", " and ".join(costs.alters) or "neither the precision nor the random stream"
        yield "Costs", _costs(costs)
    if not tuning.winner and not tuning.is_script:
        yield "Rules", ", ".join(tuning.rules) or "the outputs must be close"
    yield "Holds for", f"this machine: {tuning.machine}. Tune again on the one that will run the model."


def _costs(costs: ScriptCosts) -> str:
    """The time to start differs by a second from run to run."""
    startup_us, extra_bytes = costs.startup_us or 0, costs.extra_bytes or 0
    start = f"starts {duration(startup_us)} later" if startup_us > 1e6 else "starts no more than a second later"
    if costs.extra_bytes is None:
        return f"it {start}"
    return f"it {start}, and takes {size(abs(extra_bytes))} {'more' if extra_bytes >= 0 else 'less'} memory"


def code(tuning: Tuning, folder: Path = Path()) -> list[str]:
    """What to write, to use the winner."""
    if tuning.is_script:
        written = []
        for edit in _trial(tuning, tuning.chosen).edits:
            place = f"{edit.location}: {tuning.lines.get(edit.location, '')}" if edit.location else "Before the loop:"
            written += [place.rstrip(), f"    {edit.text}"]
        return written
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
        (f"{'Not chosen' if status is Status.OK else status.value.capitalize()}: {'; '.join(listed)}.", reason)
        for (status, reason), listed in sorted(names.items(), key=lambda each: order.index(each[0][0]))
    ]


def _trial(tuning: Tuning, name: str) -> Trial:
    return next(each for each in tuning.trials if each.name == name)
