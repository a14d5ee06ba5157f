"""The answer to a comparison, in words: is it faster, is it still right, and if not, which layer is to blame?"""

import json
import math
from collections.abc import Callable, Iterator

import polars as pl

from layerprof_probe.protocol.amounts import plural
from layerprof_probe.protocol.examination import EQUAL_DB
from layerprof_probe.protocol.notes import Note

from ..text import comparison_notes as notes
from ..text.notes import conditions_differ
from . import layer_errors
from .accuracy import Accuracy, Agreement, Basis, Closeness, Estimate, Kind, Output
from .compare import Comparison
from .conditions import does_other_work
from .output_judge import CLOSE_COSINE, CLOSE_DB

MOST_BLAMED, MOST_NAMED = 3, 3
#: Below this cosine, outputs have nothing to do with each other.
UNRELATED_COSINE = 0.2


def sentence(comparison: Comparison) -> str | None:
    """What a user would see comes first, so that a faster model with wrong answers does not read as a win."""
    pace = speed(comparison)
    if losses := comparison.checked.losses:
        return _of_scripts(comparison, losses)
    if (accuracy := comparison.accuracy) is None:
        return f"B {pace}." if comparison.were_timed_together else None
    if accuracy.faults:
        less = f" B {pace}." if pace and comparison.missing_output_pct else ""
        return f"{accuracy.faults[0].text}{_where_it_begins(accuracy)}{less}"
    if accuracy.closeness is Closeness.DIFFERENT and has_other_weights(comparison):
        return "A and B have different weights, such as other random ones, so their outputs differ."
    changed = _what_changed(accuracy)
    then = f" B {pace}." if pace else ""
    if accuracy.closeness is Closeness.DIFFERENT:
        return (
            f"{changed}B's outputs differ from A's ({_worst_figure(accuracy)}), so check that it is still right.{then}"
        )
    if accuracy.closeness is Closeness.UNCHECKED:
        how_many = "Not all of the outputs" if accuracy.worst("cosine") else "No outputs"
        return f"{changed}{how_many} could be compared. {accuracy.unchecked[0].text}{then}"
    subject = "next-token scores" if accuracy.tokens else "outputs"
    start = f"B {pace}, and its {subject}" if pace else f"B's {subject}"
    if accuracy.closeness is Closeness.SAME:
        return f"{changed}{start} are the same."
    how = f"cosine {_cosine(min(each.cosine or 0 for each in accuracy.outputs))}"
    if far := sum(not each.is_close for each in accuracy.examples):
        examples = plural(len(accuracy.examples), "example")
        return f"{changed}{start} are close overall ({how}), but not on {far:,} of {examples}."
    return f"{changed}{start} are close ({how})."


def _of_scripts(comparison: Comparison, losses: Note) -> str:
    pace = f"B {speed(comparison)}."
    if whole := next((part for part in comparison.script_parts if part.is_whole_loop), None):
        pace = f"B's whole loop {_pace(whole.a_us / whole.b_us, whole.verdict)}, and its step {speed(comparison)}."
    a_size, b_size = (side.manifest.step_input_size for side in comparison.sides)
    speed_up = whole.a_us / whole.b_us if whole else comparison.speed and comparison.speed.speed_up
    if a_size and b_size and speed_up and does_other_work(*comparison.sides):
        pace = (
            f"B's step has {b_size / a_size:.2f}× the input of A's, and takes {1 / speed_up:.2f}× as long. For as much "
            f"input, B takes about {a_size / b_size / speed_up:.2f}× as long."
        )
    elif any(
        note.is_a(conditions_differ) and "inputs" in note.subjects.get("conditions", ()) for note in comparison.notes
    ):
        pace += " Its step has inputs of other shapes, so it may do more or less than A's."
    return f"{losses.text} {pace}" if losses.warning else f"{pace} {losses.text}"


def _what_changed(accuracy: Accuracy) -> str:
    """It ends with a space, unless it is empty."""
    if accuracy.tokens:
        parted = sum(bool(each.generated and each.generated.first_different_token) for each in accuracy.examples)
        prompts = plural(len(accuracy.examples), "prompt")
        return (
            f"B's text differs from A's on {parted:,} of {prompts}. "
            if parted
            else f"B's text is the same as A's on {prompts}. "
        )
    output = accuracy.worst_labels()
    if output and output.labels and output.labels.changed:
        changed = f"B changes {output.labels.changed:,} of {plural(output.labels.count, _noun(output))}"
        if lost := output.lost_class:
            return f"{changed}, and class {lost.label} keeps only {lost.kept:,} of its {lost.count:,}. "
        return f"{changed}. "
    return ""


def _noun(output: Output) -> str:
    nouns = {Kind.SCORES: "label", Kind.WHOLE: "whole number", Kind.TEXT: "text"}
    return "value" if output.kind is Kind.MASK else nouns.get(output.kind or Kind.VALUES, "label")


def _worst_figure(accuracy: Accuracy) -> str:
    worst = _worst_output(accuracy)
    assert worst and worst.cosine is not None and worst.sqnr_db is not None
    where = f" in {worst.title}" if worst.part or len(accuracy.outputs) > 1 else ""
    if worst.kind and worst.kind.is_exact:
        return f"not equal{where}"
    if worst.cosine < CLOSE_COSINE:
        return f"cosine {_cosine(worst.cosine)}{where}"
    if worst.sqnr_db < CLOSE_DB:
        return f"SQNR {worst.sqnr_db:.1f} dB{where}"
    return f"cosine {_cosine(worst.cosine)}{where}, but the error is large beside the differences between its values"


def _worst_output(accuracy: Accuracy) -> Output | None:
    known = [each for each in accuracy.outputs if each.sqnr_db is not None]
    return min(known, key=lambda each: (each.closeness is not Closeness.DIFFERENT, each.sqnr_db), default=None)


def _where_it_begins(accuracy: Accuracy) -> str:
    fault = accuracy.faults[0]
    if accuracy.layers and fault.is_a(notes.output_not_finite):
        layer = accuracy.layers.first_not_finite.get(fault.subjects["side"][0])
        return f" The first layer seen to have it is {layer}." if layer else ""
    if accuracy.layers and fault.is_a(notes.only_b_is_random) and "B" in accuracy.layers.first_unsteady:
        return f" The first layer seen to differ is {accuracy.layers.first_unsteady['B']}."
    return ""


def has_other_weights(comparison: Comparison) -> bool:
    return comparison.by_layers is not None and layer_errors.have_other_weights(comparison.by_layers)


def task_figures(comparison: Comparison) -> Iterator[tuple[str, str, str]]:
    """What a user of the model would see. Each has a label, a value and a detail."""
    if (accuracy := comparison.accuracy) is None:
        return
    if accuracy.tokens:
        yield from _generation(accuracy, accuracy.tokens)
    elif (output := accuracy.worst_labels()) and (labels := output.labels):
        detail = f"{_percent(labels.pct.value)} stay{_interval(labels.pct, _percent)}; in {output.name}"
        detail += f", as {output.reading}" if output.reading else ""
        changed = [each.name for each in accuracy.examples if each.name and (each.top1_agreement_pct or 0) < 100]
        if labels.changed and changed:
            detail += f"; on {', '.join(changed[:MOST_NAMED])}"
            detail += f" and {len(changed) - MOST_NAMED:,} more: see --by examples" * (len(changed) > MOST_NAMED)
        yield "Labels", f"{labels.changed:,} of {labels.count:,} changed", detail
    if metric := accuracy.metric:
        over = plural(len(accuracy.examples), "example")
        yield "Your metric", f"{metric.value:.5g}", f"the mean of {over}{_interval(metric, '{:.5g}'.format)}"


def _generation(accuracy: Accuracy, tokens: Agreement) -> Iterator[tuple[str, str, str]]:
    yield "Tokens", f"{_percent(tokens.pct.value)} before the first change", f"{tokens.same:,} of {tokens.count:,}"
    results = [(each.name, each.generated) for each in accuracy.examples if each.generated]
    known = [(each.divergence, each.tokens) for _, each in results if each.divergence is not None]
    if known:
        mean = sum(divergence for divergence, _ in known) / len(known)
        yield "Divergence", f"{mean:.3g} nats", "KL of B's next token from A's, along A's text"
    name, first = min(results, key=lambda each: each[1].first_different_token or math.inf)
    prompt = f"on {name}" if name else "on the prompt"
    where = f"token {first.first_different_token} is the first to differ" if first.first_different_token else "the same"
    if first.a_text is not None and first.b_text is not None:
        yield "A's text", json.dumps(first.a_text, ensure_ascii=False), prompt
        yield "B's text", json.dumps(first.b_text, ensure_ascii=False), where
    elif first.first_different_token:
        yield "First change", f"token {first.first_different_token}", f"{prompt}; for the texts, use --processor"


def figures(comparison: Comparison) -> Iterator[tuple[str, str, str]]:
    """How close the values are. Each has a label, a value and a detail."""
    if (accuracy := comparison.accuracy) is None:
        return
    if (worst := _worst_output(accuracy)) and worst.sqnr_db is not None:
        sqnr = "identical" if worst.sqnr_db == EQUAL_DB else f"SQNR {worst.sqnr_db:.1f} dB"
        basis = plural(len(accuracy.examples), "example") if accuracy.basis is Basis.EXAMPLES else accuracy.basis
        yield "Worst output", sqnr, f"{worst.title}: cosine {_cosine(worst.cosine)}; on {basis}"
    known = [each for each in accuracy.examples if each.sqnr_db is not None]
    if len(known) > 1 and accuracy.closeness is not Closeness.SAME and not accuracy.faults:
        example = min(known, key=lambda each: each.sqnr_db or 0)
        yield "Worst example", f"SQNR {example.sqnr_db:.1f} dB", f"{example.name}: cosine {_cosine(example.cosine)}"
    yield from _blame(comparison, accuracy)


def _interval(estimate: Estimate, written: Callable[[float], str]) -> str:
    return ", 95% interval {} to {}".format(*map(written, estimate.interval)) if estimate.interval else ""


def _percent(value: float) -> str:
    """Only all of them are 100%."""
    return f"{min(value, 99.9):.1f}%" if value < 100 else "100%"


def _blame(comparison: Comparison, accuracy: Accuracy) -> Iterator[tuple[str, str, str]]:
    rows = comparison.by_layers
    if rows is None or not rows["local_sqnr_db"].count():
        worst = accuracy.worst("cosine")
        if worst and not worst.part and (worst.cosine or 0) < UNRELATED_COSINE:
            yield "Local error", "unknown", "the outputs are unrelated, as they would be with different weights"
        return
    if has_other_weights(comparison):
        return
    blamed = layer_errors.blamed(rows).select("name", "local_sqnr_db").rows()
    share = rows.select(
        pl.col("b_us").filter(pl.col("local_sqnr_db").is_not_null()).sum() / pl.col("b_us").sum()
    ).item()
    known = f"known for {share:.0%} of B's layer time" if share and not math.isnan(share) else "known for some rows"
    if blamed:
        others = [f"then {name} at {sqnr:.1f} dB" for name, sqnr in blamed[1:MOST_BLAMED]]
        details = [f"local SQNR {blamed[0][1]:.1f} dB", *_untapped_before(rows), *others, known]
        yield (
            "To blame",
            f"layer {blamed[0][0]}" if blamed[0][0].replace(".", "").isdigit() else blamed[0][0],
            "; ".join(details),
        )
    elif accuracy.closeness is not Closeness.SAME:
        name, sqnr = rows.drop_nulls("local_sqnr_db").sort("local_sqnr_db").select("name", "local_sqnr_db").row(0)
        yield "Local error", "no layer stands out", f"the largest is {name} at {sqnr:.1f} dB; {known}"


def _untapped_before(rows: pl.DataFrame) -> list[str]:
    """A row with no error of its own passes it to the next one that is tapped."""
    before = rows.filter(pl.col("row") < layer_errors.blamed(rows)["row"][0]).sort("row")
    untapped = before.filter(pl.col("local_sqnr_db").is_not_null().cum_sum(reverse=True) == 0, pl.col("b_us") > 0)
    names = untapped.filter(~pl.col("category").is_in(["movement", "conversion", "control"]))["name"].drop_nulls()
    if not len(names):
        return []
    more = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
    return [f"that includes any error of {names[-1]}{more}, just before it"]


def speed(comparison: Comparison) -> str:
    """What follows "B". Empty if it was not timed."""
    if (found := comparison.speed) is None:
        return ""
    if missing_pct := comparison.missing_output_pct:
        return f"makes {missing_pct:.0f}% less output than A, so no speed-up is claimed"
    return _pace(found.speed_up, found.verdict)


def _pace(speed_up: float, verdict: str) -> str:
    how = f"{speed_up:.2f}× faster" if speed_up >= 1 else f"{1 / speed_up:.2f}× slower"
    if verdict in ("faster", "slower"):
        return f"is {how}"
    if verdict == "same":
        return "is as fast as A"
    return "seems as fast as A" if round(speed_up, 2) == 1 else f"seems {how}, which may be chance"


def _cosine(value: float | None) -> str:
    """Never rounded up to a figure that it does not reach."""
    digits = 5 if value and value > 0.999 else 3
    return "unknown" if value is None else f"{int(round(value, 9) * 10**digits) / 10**digits:.{digits}f}"
