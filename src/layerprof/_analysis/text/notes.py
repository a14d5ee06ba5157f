"""The kinds of note and warning that the analyses and the report make. Each has its remedy."""

from dataclasses import replace

from layerprof_probe.protocol.amounts import duration, plural, quantity
from layerprof_probe.protocol.notes import Note, note, warning

_LONGER_SCRIPT = "Let the script run for longer, with a higher --steps."


def of_profiles(shared: Note, profiles: list[str]) -> Note:
    """A note that several profiles have, after their names."""
    named = " and ".join(profiles) if len(profiles) < 3 else f"{profiles[0]} and {len(profiles) - 1:,} more"
    return replace(shared, text=f"{named}: {shared.text}", subjects=shared.subjects | {"profiles": profiles})


def _spread(shortest_us: float, longest_us: float) -> str:
    return f"from {duration(shortest_us)} to {duration(longest_us)}"


@warning
def too_few_steps_to_measure(lacks_latency: bool, lacks_layers: bool, lacks_functions: bool) -> str:
    parts = {"the step's time": lacks_latency, "layers": lacks_layers, "your functions": lacks_functions}
    lacking = " or ".join(part for part, is_lacking in parts.items() if is_lacking)
    return f"There were too few steps to measure {lacking}. {_LONGER_SCRIPT}"


@note
def script_steps_differ(shortest_us: float, longest_us: float) -> str:
    return f"Steps differ, {_spread(shortest_us, longest_us)}, so figures are plain means."


@warning
def script_is_noisy(margin: float) -> str:
    return f"The step's 95% interval reaches {margin:.0%} above it. {_LONGER_SCRIPT}"


@warning
def core_was_shared(waited_pct: float) -> str:
    return (
        f"The script's core was shared: for {waited_pct:.0f}% of its time it waited for one, behind another job or "
        "its own threads and workers. The times include that, and may not add up. Record it with a core to itself."
    )


@note
def all_steps_differ_from_profiled(steps: int, mean_us: float) -> str:
    return f"The mean of all {steps:,} timed steps is {duration(mean_us)}. The figures are those of the profiled ones."


@warning
def later_steps_are_unlike(steps: int, mean_us: float) -> str:
    return (
        f"The figures are of the first steps, and later ones differ: the mean of all {steps:,} is {duration(mean_us)}. "
        "If the loop changes, as when layers are unfrozen, profile a later part with --skip."
    )


@warning
def script_layers_too_quick() -> str:
    return "Most layers are too quick for the runtime's clock, so their times and sum are unknown."


@warning
def script_parts_do_not_add_up(explained_pct: float) -> str:
    return (
        f"The parts come to {explained_pct:.0f}% of an unprofiled step, without overlap, so each may be as far off. "
        f"Layers are timed in other steps than the whole. {_LONGER_SCRIPT}"
    )


@warning
def other_thread_is_busy(pct: float, function: str, location: str) -> str:
    return (
        f"Other threads work for {pct:.0f}% of the time, mostly in {function} ({location}). Whichever layer or "
        "function waits for them, for Python's lock or for a core, has that wait in its time."
    )


@warning
def spread_is_unknown() -> str:
    return "There was one run, so the spread is unknown. Use --runs 20."


@warning
def machine_is_noisy(margin: float, threads: int | None, ran_same_layers: bool) -> str:
    opening = "Every step ran the same layers, but the" if ran_same_layers else "The"
    fewer_threads = ", --threads 1" if threads != 1 else ""
    return (
        f"{opening} machine is noisy: the latency's 95% interval reaches {margin:.0%} above it. "
        f"Close other programs, or use more --runs{fewer_threads} or --processes 5."
    )


@warning
def layers_too_quick(untimed: int, layers: int, overhead_ratio: float) -> str:
    return (
        f"{untimed:,} of {layers:,} layers are too quick for the runtime's clock, "
        f"and timing them made a step {overhead_ratio:.1f} times as long. Their times and the sums are unknown, but "
        "the latency is right. Use a larger --batch."
    )


@warning
def heavy_overhead(overhead_ratio: float) -> str:
    return (
        f"Timing the layers made a step {overhead_ratio:.1f} times as long, so overhead swamps the smallest of them. "
        "Trust the latency and the large layers, or use a larger --batch."
    )


@warning
def parts_do_not_add_up(explained_pct: float) -> str:
    return (
        f"Layers and framework time come to {explained_pct:.0f}% of the latency, so each may be off by "
        "as much. Use more --runs on a quiet machine, or a larger --batch if the layers are tiny."
    )


@warning
def traced_layers_vary(pct: float) -> str:
    return (
        f"The layers' typical times add up to only {pct:.0f}% of a step's time in layers, since different layers are "
        "slow in different steps. The machine may be busy: record again on a quiet one."
    )


@warning
def few_steps_keep_their_pauses(steps: int, pct: float) -> str:
    return (
        f"{pct:.0f}% of the layers' time came from single slow calls, which are in the means of only {steps} steps. A "
        "finding may rest on them: record 5 steps or more."
    )


@warning
def work_grows(shortest_us: float, longest_us: float) -> str:
    return (
        "The work grows from step to step, as with a cache that is never cleared: steps took "
        f"{_spread(shortest_us, longest_us)}. Times and FLOPs are plain means, and shapes are those of the middle "
        "step. Reset the model's state in each call."
    )


@warning
def steps_are_periodic(period: int, in_time_only: bool, shortest_us: float, longest_us: float) -> str:
    what = "their time" if in_time_only else "what they run"
    return (
        f"Steps differ in {what}, and repeat every {period} calls: they took {_spread(shortest_us, longest_us)}. "
        "Figures are plain means over whole periods, and ran_pct says how often each layer ran."
    )


@warning
def steps_are_irregular(occasional_layers: int, shortest_us: float, longest_us: float) -> str:
    what = "their operators or shapes vary"
    if occasional_layers:
        what = f"routing varies, so {plural(occasional_layers, 'layer')} ran in only some steps"
    return (
        f"Steps differ with no pattern: {what}. Steps took {_spread(shortest_us, longest_us)}. Figures are plain means "
        "over consecutive calls, and more --runs make them more exact."
    )


@warning
def steps_do_unequal_work(least_flops: float, most_flops: float) -> str:
    return (
        f"The steps do unequal work, from {quantity(least_flops)} to {quantity(most_flops)} FLOPs. Times and FLOPs are "
        "trimmed means, and shapes are the commonest. Record steps of one size to compare them."
    )


@warning
def rank_works_longer(rank: int, ratio: float) -> str:
    return (
        f"Rank {rank} spends {ratio:.1f} times as long working as the middle rank, and the figures are means over all. "
        "See --table device-time, or open its file alone."
    )


@warning
def layers_overlap() -> str:
    return "Layers ran at the same time, on several threads or streams, so their sum is more than the time they took."


@note
def layers_ran_at_once(at_once_us: float, is_script: bool) -> str:
    text = f"Layers ran at once on several threads, so their sum is {duration(at_once_us)} more than they took."
    return text if is_script else f"{text} Use --threads 1 for times that add up."


@warning
def layers_beat_roof(layers: int) -> str:
    return f"{layers} layer(s) beat the hardware's peak, so their work or that peak is misjudged. See --table roofline."


@warning
def flop_counters_incomplete() -> str:
    return "Only some of the counters fadd, fmul and ffma are here, so FLOPs are unknown. Import all three."


@warning
def counters_without_kernels() -> str:
    return "This has counters but no timed kernels. Import it together with a trace of the same model."


@warning
def kernels_without_counters(uncounted: int, kernels: int) -> str:
    return f"{uncounted:,} of {kernels:,} kernels have no counters. Count the same step of that model."


@note
def attention_flops_from_lengths() -> str:
    return "Attention's FLOPs come from the step's lengths. A layer with a sliding window does fewer."


@warning
def time_in_graph_replays(pct: float, how_to_capture: str) -> str:
    return (
        f"{pct:.0f}% of device time is in graph replays, which run no operators. Those rows are inferred from the "
        f"kernels' names. {how_to_capture}"
    )


@warning
def time_without_launches(pct: float) -> str:
    return (
        f"{pct:.0f}% of device time is in no layer, since its launches are not in the trace. Record CPU activity too."
    )


@note
def one_step_is_far_slower(slowest_us: float, usual_us: float, is_trimmed: bool) -> str:
    effect = "The figures leave it out" if is_trimmed else "It is in the means"
    return (
        f"The slowest step took {duration(slowest_us)}, and the median one {duration(usual_us)}. It may have a pause, "
        f"a validation or a prompt in it. {effect}."
    )


@warning
def work_after_steps(after_us: float, name: str | None) -> str:
    where = f", mostly in {name}" if name else ""
    return f"The trace goes on for {duration(after_us)} after the last step{where}. That is in no step's figures."


@note
def time_in_input_copies(pct: float) -> str:
    return f"{pct:.0f}% of device time is copies that no operator made, as of a step's inputs."


@note
def host_waits_for_device(pct: float, operator: str) -> str:
    return f"{pct:.0f}% of layer time is the host waiting in {operator} for the device to finish earlier layers."


@warning
def time_outside_operators(pct: float) -> str:
    return (
        f"{pct:.0f}% of device time was launched outside any operator or range. Record CPU activity too, or mark "
        "ranges in the code."
    )


@note
def work_before_recording(pieces: int, time_us: float, ranks: int) -> str:
    over = f" over {ranks} ranks" if ranks > 1 else ""
    return (
        f"{pieces:,} kernel(s) and copies, of {duration(time_us)}{over}, were launched before the recording began. "
        "They count in the totals, and in no step."
    )


@note
def work_outside_steps(time_us: float) -> str:
    return f"{duration(time_us)} of device work was launched outside the steps, and is in no step's layers."


@warning
def overlong_kernel(kernel: str, time_us: float, count: int) -> str:
    return (
        f"{kernel} is recorded as lasting {duration(time_us)}, but later kernels of its stream ran inside it ({count} "
        "such in all). The profiler's end time may be wrong, and with it the step's. It is not clipped, since some "
        "overlaps are real."
    )


@warning
def first_kernel_was_queued(time_us: float) -> str:
    return (
        f"The main stream's first kernel was queued for {duration(time_us)} while nothing in the file ran. That counts "
        "as idle, but the device was most likely finishing work from before the recording. Record more steps."
    )


@warning
def conditions_differ(conditions: list[str], a_values: list[object], b_values: list[object]) -> str:
    listed = ", ".join(f"{name} ({a} against {b})" for name, a, b in zip(conditions, a_values, b_values, strict=True))
    return f"The two sides differ in {listed}, which changes times too."


@note
def pages_left_out(pages: list[str], error: str) -> str:
    return f"No page for {', '.join(pages)}. {error}"


@warning
def profile_left_out(error: str) -> str:
    return f"Left out: {error}"
