"""What a rule found, or why it could not be judged."""

from layerprof_probe.protocol.amounts import plural
from layerprof_probe.protocol.notes import note, warning


@note
def rose(change_pct: float | None) -> str:
    return "it rose from 0." if change_pct is None else f"it rose by {change_pct:.1f}%."


@note
def whole_loop_rose(change_pct: float) -> str:
    return f"the whole loop's time rose by {change_pct:.1f}%."


@note
def changed_by(change_pct: float) -> str:
    return f"it changed by {change_pct:+.1f}%." if change_pct else "no change."


@note
def latency_held(change_pct: float, high_pct: float) -> str:
    missed = f"A slowdown of up to {high_pct:.1f}% could have been missed" if high_pct > 0 else "No slowdown is likely"
    return f"it changed by {change_pct:+.1f}%. {missed}."


@note
def layers_held(rows: int, usual_pct: float, least_sure: str, most_pct: float) -> str:
    return (
        f"none is over the limit, of the {plural(rows, 'row')} large enough to judge. A slowdown of up to "
        f"{usual_pct:.0f}% could have been missed in a typical row, and of {most_pct:.0f}% in {least_sure}."
    )


@note
def layer_slower(layer: str, change_pct: float, is_adjusted: bool, others: int) -> str:
    how = " once noise and drift are allowed for (adjusted_pct)" if is_adjusted else ""
    return f"{layer} is {change_pct:.0f}% slower{how}{f', and {others} more' if others else ''}."


@note
def rise_may_be_chance(subject: str, change_pct: float, were_timed_together: bool) -> str:
    remedy = "Allow more --time or --processes" if were_timed_together else "Profile each side with more --processes"
    return f"{subject} rose by {change_pct:.1f}%, which may be chance. {remedy}, on a quiet machine."


@note
def less_output(missing_pct: float) -> str:
    return f"B makes {missing_pct:.0f}% less output than A, so its time cannot be held against A's."


@note
def rule_needs_processes(processes: int, can_repeat: bool, were_timed_together: bool) -> str:
    remedy = "One recording cannot tell a change in time from chance: gate on another figure, such as layers"
    if can_repeat:
        remedy = "Allow more --time" if were_timed_together else "Profile each side with --processes 5"
    return f"it needs 3 processes a side, and a side has {processes}. {remedy}."


@note
def figure_lacking(figure: str, is_from_a_file: bool) -> str:
    remedy = "Gate on a figure that its file has, such as layers" if is_from_a_file else "Gate on another figure"
    return f"a side has no {figure} figure. {remedy}."


@note
def flops_partly_known(side: str, coverage_pct: float) -> str:
    return f"only {coverage_pct:.0f}% of {side}'s layer time has known FLOPs. Gate on latency or layers instead."


@note
def traces_differ_in_length() -> str:
    return "the traces mark no steps, and differ in length."


@note
def layers_do_not_line_up() -> str:
    return "the models' layers do not line up. Use latency instead."


@note
def layers_not_measured() -> str:
    return "layers were not measured. Leave out --only."


@note
def outputs_not_compared() -> str:
    return "it needs the models' outputs, which were not compared. Use layerprof compare, without --only speed."


@note
def no_metric() -> str:
    return "no metric was measured. Give compare --metric FILE.py:NAME."


@note
def nothing_generated() -> str:
    return "no tokens were generated. Use --mode generate."


@note
def no_labels() -> str:
    return "no output holds class scores or labels. Gate on cosine, or on a --metric of your own."


@note
def random_inputs_show_nothing() -> str:
    return "it holds on random inputs, but a quantised model can do far worse on real ones. Use --dataset or --example."


@note
def one_label_for_all(output: str) -> str:
    return (
        f"the values of {output} differ, but its largest is in the same place for every example, so labels show "
        "nothing. Give examples of several classes, or gate on cosine or a --metric."
    )


@note
def metric_is(mean: float) -> str:
    return f"its mean is {mean:.6g}."


@note
def worst_part_is(output: str, value: float) -> str:
    return f"it is {value:.6g} for {output}."


@note
def mean_hides_error(output: str, value: float, about_mean: float) -> str:
    return (
        f"it is {value:.6g} for {output} only because of the values' large mean. Without that it is {about_mean:.3g}."
    )


@warning
def examples_below_limit(rule: str, examples: int, worst: str, value: float) -> str:
    return (
        f"{rule} judges all the examples together. On their own, {plural(examples, 'example')} would break it and be "
        f"far from A's: the worst is {worst}, at {value:.3g}. See --by examples."
    )


@note
def labels_kept(output: str, same: int, count: int) -> str:
    return f"{count - same:,} of {plural(count, 'label')} changed in {output}, and {_share(same, count)} stayed."


@warning
def outputs_not_taken_for_scores(outputs: list[str]) -> str:
    return (
        f"top1 did not judge {', '.join(outputs)}, which may not hold class scores, and would break it. If it does, "
        "gate on it with --metric, or put 'scores' in its name."
    )


@note
def class_lost(output: str, label: int, kept: int, count: int) -> str:
    return f"class {label} keeps only {kept:,} of its {plural(count, 'label')} in {output}."


@note
def tokens_kept(same: int, count: int) -> str:
    return f"{same:,} of {plural(count, 'token')} ({_share(same, count)}) come before the first that differs."


@warning
def interval_crosses_limit(rule: str, low: float, high: float) -> str:
    return (
        f"The 95% interval for {rule} is {low:.4g} to {high:.4g}, which crosses the limit. Other examples may fall "
        "on the other side: use more to be sure."
    )


def _share(same: int, count: int) -> str:
    """Never rounded up to a figure that it does not reach."""
    return f"{10_000 * same // count / 100:g}%"
