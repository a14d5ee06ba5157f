"""Notes on which steps count."""

from layerprof_probe.protocol.amounts import duration, plural
from layerprof_probe.protocol.notes import note, warning


@note
def steps_interrupted(steps: int, reason: str) -> str:
    return f"{steps} more step(s) were left out: {reason}."


@note
def stalled_steps_left_out(steps: int) -> str:
    return f"Left out {plural(steps, 'step')} in which the model was far slower than in others of the same work."


@note
def steps_with_workers_ahead_left_out(steps: int) -> str:
    return (
        f"{plural(steps, 'unprofiled step')} did not count: the loader may have had batches ready in advance, or it "
        "was only part of a round of its workers."
    )


@note
def steps_matched_by_size(steps: int) -> str:
    return f"Left out {plural(steps, 'step')}, so that the others have inputs of the mean size."


@warning
def pause_after_steps(pause_us: float) -> str:
    return (
        f"The profiler ran for {duration(pause_us)} after the last step, in code that the trace does not name. That "
        "is in no step's figures. If it is part of the loop, mark the steps."
    )


@warning
def workers_got_ahead() -> str:
    return (
        "The data workers got ahead of the loop, and there were too few steps for that to pass, so the wait for data "
        "may read too low. Record a longer run, of at least 30 steps."
    )


@note
def heavy_samples_left_out(steps: int) -> str:
    return f"The times of your functions leave out {plural(steps, 'step')} that took over twice as long as usual."


@note
def steps_repeat(period: int, left_out: int) -> str:
    text = f"The steps repeat every {period} steps."
    if not left_out:
        return text
    return f"{text} So that the means are over whole periods, they leave out {plural(left_out, 'step')}."


@warning
def period_is_not_covered(seen: int, period: int) -> str:
    return (
        f"The unprofiled steps have only {seen} of the {period} steps of a period, so the step and its parts may be "
        "off. Record more --steps."
    )


@warning
def steps_have_like_parts(parts: int) -> str:
    return (
        f"Each inferred step has {parts} like parts, which were taken for a model's blocks. If they are turns of your "
        f"loop, the figures are those of {parts} steps. Mark the steps to be sure."
    )


@note
def steps_run_different_layers() -> str:
    return "Steps differ in what they run, so figures are plain means over all of them."


@note
def heavy_steps_are_in_the_means(steps: int) -> str:
    some = "One step takes" if steps == 1 else f"{steps} steps take"
    return f"{some} far longer than the others, so figures are plain means over all of them."


@note
def cold_step_left_out(first_ns: float, usual_ns: float, steps: int) -> str:
    first, they = ("step", "It is") if steps == 1 else (f"{steps} steps", "They are")
    return (
        f"The first {first} took {duration(first_ns / 1000)}, and the median later one {duration(usual_ns / 1000)}. "
        f"{they} set aside as warm-up, and in the totals only."
    )


@note
def first_steps_waited_more(surplus_us: float, steps: int) -> str:
    return _first_steps_waited(f"{duration(surplus_us)} longer", steps)


@note
def first_steps_waited_less(missing_us: float, steps: int) -> str:
    return _first_steps_waited(f"{duration(missing_us)} less", steps)


def _first_steps_waited(how: str, steps: int) -> str:
    return (
        f"In the first steps, the device waited {how} for data and your code than in {steps:,} later ones. The step's "
        "figures have the later wait."
    )


@note
def launches_captured(launches: int) -> str:
    return f"{launches:,} launches were captured into a graph, and ran no kernel then."


@warning
def most_launches_captured(launches: int) -> str:
    return (
        f"{launches_captured(launches).text} These are the host's times. For the device's, run: layerprof import "
        "REPLAY CAPTURE"
    )


@warning
def kernels_lost(lost: int, launches: int, steps_left_out: int) -> str:
    effect = "Device time is too low"
    if steps_left_out:
        effect = f"The totals include the {plural(steps_left_out, 'step')} that lost some, but the means do not"
    return (
        f"{lost:,} of {launches:,} launches have no kernel: the profiler lost them, or stopped before they ran. "
        f"{effect}. Record fewer steps, and synchronise before the profiler stops."
    )


@warning
def no_kernel_recorded(device: str | None) -> str:
    return (
        f"No kernel was recorded on {device}, so layers have no time. host_us has the time of launching them. The "
        "model may have run on the CPU, or another profiler may be using the device's tracer."
    )
