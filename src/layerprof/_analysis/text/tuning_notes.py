"""Why a variant was not chosen, and what else is said of a tuning."""

from layerprof_probe.protocol.amounts import plural
from layerprof_probe.protocol.notes import note, warning


@note
def rule_broken(rule: str, examples: int, found: str) -> str:
    return f"It breaks {rule} on {plural(examples, 'example')}: {found}"


@note
def too_near_the_limit(rule: str, examples: int, found: str) -> str:
    return f"On {plural(examples, 'example')}, it lacks the margin on {rule} to be trusted on others: {found}"


@note
def forecast_is(changed_pct: float) -> str:
    return f"errors of its size are expected to change {changed_pct:.2g}% of the labels."


@note
def mean_cosine_is(cosine: float) -> str:
    return f"its mean over the examples is {cosine:.6g}."


@note
def not_close(output: str, cosine: float, least_cosine: float) -> str:
    why = f"it needs {least_cosine:g}" if cosine < least_cosine else "yet values that matter have changed"
    return f"Its output {output} is not close enough to the original's: its cosine is {cosine:.5g}, and {why}."


@note
def outputs_are_close(output: str, cosine: float, sqnr_db: float) -> str:
    return f"the worst output, {output}, has a cosine of {cosine:.6f} and an SQNR of {sqnr_db:.1f} dB."


@note
def not_lossless(sqnr_db: float | None) -> str:
    how_far = "" if sqnr_db is None else f" (SQNR {sqnr_db:.1f} dB)"
    return (
        f"Its outputs are not the same as the original's{how_far}, and there are too few real inputs to judge a loss."
    )


@note
def makes_less_output(missing_pct: float) -> str:
    return f"It makes {missing_pct:.0f}% less output than the original."


@note
def failed_on_held_out(reason: str) -> str:
    return f"It passed the search, but not on the held-out examples. {reason}"


@note
def no_more_accurate_than(failed: str) -> str:
    return f"It is not clearly more accurate than {failed}, which failed on the held-out examples."


@note
def not_faster_than(leader: str) -> str:
    return f"It is not clearly faster than {leader}, so it was judged on a few examples only."


@note
def not_clearly_faster_when_timed_anew() -> str:
    return "Timed anew, it is not clearly faster than the original."


@note
def variant_failed(reason: str) -> str:
    return reason if reason.endswith(".") else f"{reason}."


@note
def cannot_beat(leader: str) -> str:
    return f"It trades speed for accuracy against one that was tried, and so would not beat {leader}."


@note
def another_setting_is_better(better: str) -> str:
    return f"The setting of {better} was more accurate."


@note
def cannot_beat_in_float(leader: str) -> str:
    return f"In float32, it is not expected to beat {leader} on this machine."


@note
def time_ran_out() -> str:
    return "There was no time left. Run the same command again to go on from here, or raise --time."


@note
def needs_package(command: str) -> str:
    return f"It needs a package that is not installed. Install it with: {command}"


@note
def needs_real_inputs(given: int, needed: int) -> str:
    have = f"only {plural(given, 'different example')}" if given else "no real inputs"
    return (
        f"It loses precision, which cannot be judged with {have}. Give --dataset at least {needed}, and ideally 1,000."
    )


@note
def needs_an_export() -> str:
    return "It needs an export of the model, and none was right."


@note
def seed_does_not_carry() -> str:
    return "The model is random, and one seed gives other numbers in another runtime, so it could not be checked."


@note
def original_cannot_be_checked(why: str) -> str:
    return f"Nothing can be checked against the original, which is A here. {why}"


@warning
def original_breaks_rule(rule: str, found: str) -> str:
    return f"The original itself breaks {rule} on the first examples: {found}"


@note
def examples_used(given: int, search: int, held_out: int) -> str:
    return (
        f"Of {plural(given, 'example')}, {search:,} were for the search and {held_out:,} were held out for the winner."
    )


@note
def repeats_left_out(count: int) -> str:
    return f"{plural(count, 'example')} repeated an earlier one, and each was used once."


@note
def tuning_resumed(variants: int) -> str:
    return f"This went on from an earlier run, which had tried {plural(variants, 'variant')}."


@note
def recipe_needs_the_model() -> str:
    return "recipe.py cannot load the original by itself, so its functions take it as an argument."


@note
def computes_something_else(sqnr_db: float | None) -> str:
    figure = "" if sqnr_db is None else f" (SQNR {sqnr_db:.1f} dB)"
    return f"It is in float32 too, and yet its outputs differ by more than rounding{figure}, so it has a fault."
