"""The answer to a comparison, in words: is it faster, is it still right, and if not, which layer is to blame?"""

import math
from collections.abc import Iterator

import polars as pl

from layerprof_probe.protocol.amounts import plural
from layerprof_probe.protocol.examination import EQUAL_DB

from . import accuracy as closeness
from . import layer_errors
from .accuracy import Accuracy, Basis
from .compare import Comparison

MOST_BLAMED = 3
#: Below this cosine, outputs have nothing to do with each other.
UNRELATED_COSINE = 0.2


def sentence(comparison: Comparison) -> str | None:
    """Wrong answers come first, so that a faster model with them does not read as a win."""
    if (accuracy := comparison.accuracy) is None:
        return f"B {speed(comparison)}." if comparison.were_timed_together else None
    pace, worst = speed(comparison), accuracy.worst("cosine")
    if accuracy.faults:
        return f"B cannot stand in for A. {accuracy.faults[0]}"
    if worst is None:
        return f"B {pace}. Their outputs were not compared."
    if accuracy.are_close and (far := sum(not each.is_close for each in accuracy.examples)):
        some = f"{far:,} of {len(accuracy.examples):,} examples"
        return f"B {pace}. Its outputs are close overall (cosine {_cosine(worst.cosine)}), but not on {some}."
    if accuracy.are_close:
        how = "the same" if accuracy.are_same else f"close (cosine {_cosine(worst.cosine)})"
        return f"B {pace}, and its outputs are {how}."
    if has_other_weights(comparison):
        return "A and B have different weights, such as other random ones, so their outputs cannot be compared."
    lowest = accuracy.worst("sqnr_db") or worst
    figure = (
        f"cosine {_cosine(worst.cosine)}"
        if (worst.cosine or 0) < closeness.CLOSE_COSINE
        else f"SQNR {lowest.sqnr_db:.1f} dB"
    )
    return f"B's outputs differ from A's ({figure}), so check that it is still right. It {pace}."


def has_other_weights(comparison: Comparison) -> bool:
    return comparison.by_layers is not None and layer_errors.have_other_weights(comparison.by_layers)


def figures(comparison: Comparison) -> Iterator[tuple[str, str, str]]:
    """Each has a label, a value and a detail."""
    if (accuracy := comparison.accuracy) is None:
        return
    if (worst := accuracy.worst("sqnr_db")) and worst.sqnr_db is not None:
        sqnr = "identical" if worst.sqnr_db == EQUAL_DB else f"SQNR {worst.sqnr_db:.1f} dB"
        agreement = "" if worst.top1_agreement_pct is None else f", top-1 agreement {worst.top1_agreement_pct:.1f}%"
        basis = plural(accuracy.example_count, "example") if accuracy.basis is Basis.EXAMPLES else accuracy.basis
        detail = f"{worst.name}: cosine {_cosine(worst.cosine)}{agreement}; on {basis}"
        yield "Worst output", sqnr, detail
    if accuracy.examples and not accuracy.are_same and not accuracy.faults:
        example = min(accuracy.examples, key=lambda each: each.sqnr_db or 0)
        yield "Worst example", f"SQNR {example.sqnr_db:.1f} dB", f"{example.name}: cosine {_cosine(example.cosine)}"
    yield from _blame(comparison, accuracy)


def _blame(comparison: Comparison, accuracy: Accuracy) -> Iterator[tuple[str, str, str]]:
    rows = comparison.by_layers
    if rows is None or not rows["local_sqnr_db"].count():
        worst = accuracy.worst("cosine")
        if worst and (worst.cosine or 0) < UNRELATED_COSINE:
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
        yield "To blame", blamed[0][0], "; ".join(details)
    elif not accuracy.are_same:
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
    if (found := comparison.speed) is None:
        return "was not timed"
    how = f"{found.speed_up:.2f}× faster" if found.speed_up >= 1 else f"{1 / found.speed_up:.2f}× slower"
    if found.verdict in ("faster", "slower"):
        return f"is {how}"
    if found.verdict == "same":
        return "is as fast as A"
    return "seems as fast as A" if round(found.speed_up, 2) == 1 else f"seems {how}, which may be chance"


def _cosine(value: float | None) -> str:
    """Never rounded up to a figure that it does not reach."""
    digits = 5 if value and value > 0.999 else 3
    return "unknown" if value is None else f"{int(round(value, 9) * 10**digits) / 10**digits:.{digits}f}"
