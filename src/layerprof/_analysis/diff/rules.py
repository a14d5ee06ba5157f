"""The rules of --fail-on. One passes only on what was checked, and one that cannot be judged never does."""

import math
import re
from dataclasses import dataclass

import polars as pl

from ..._model.errors import InputError
from .compare import Comparison
from .speed import NARROW, Speed

#: Broken by a rise of over so many percent.
RISES = ("latency", "layer", "memory", "flops", "layers")
#: Broken by a figure of the outputs below the limit: each with its unit, and its lowest and highest limit.
FLOORS = {
    "cosine": ("", -1, 1),
    "sqnr": ("db", -math.inf, math.inf),
    "top1": ("%", 0, 100),
    "tokens": ("%", 0, 100),
    "metric": ("", -math.inf, math.inf),
}
_FORMS = "latency>N%, layer>N%, memory>N%, flops>N%, layers>N%, cosine<X, sqnr<DB, top1<PCT, tokens<PCT and metric<X"


@dataclass(frozen=True)
class Rule:
    metric: str
    limit: float

    @property
    def is_on_outputs(self) -> bool:
        return self.metric in FLOORS

    def __str__(self) -> str:
        return f"{self.metric}<{self.limit:.12g}" if self.is_on_outputs else f"{self.metric}>{self.limit:.12g}%"


def parse(text: str) -> Rule:
    found = re.fullmatch(r"([a-z]\w*)([<>])(-?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)(%|db|)", "".join(text.lower().split()))
    name = re.split(r"[^\w]", text.strip().lower())[0]
    if name not in (*RISES, *FLOORS):
        raise InputError(f"There is no rule {text!r}. The rules are {_FORMS}, each in the form that is broken.")
    if found and name in RISES and (found[2], found[4]) == (">", "%") and float(found[3]) >= 0:
        return Rule(name, float(found[3]))
    if found and name in FLOORS and found[2] == "<":
        (unit, lowest, highest), limit = FLOORS[name], float(found[3])
        if unit == "%" and not found[4] and 0 < limit <= 1:
            raise InputError(
                f"The rule {text!r} is in percent. Write '{name}<{100 * limit:g}', or '{name}<{limit:g}%'."
            )
        if found[4] in ("", unit) and lowest <= limit <= highest:
            return Rule(name, limit)
    example = {"cosine": "<0.99", "sqnr": "<40", "top1": "<99", "tokens": "<90", "metric": "<0.9"}.get(name, ">5%")
    # Without quotes the shell takes the sign and the limit for a redirection.
    quotes = " Write it in quotes." if text.strip().lower() == name else ""
    raise InputError(f"The rule {text!r} is not like '{name}{example}', the form that is broken.{quotes}")


def awaits_latency(rule: Rule, speed: Speed) -> bool:
    """Whether more timing could change its outcome."""
    if rule.metric != "latency" or speed.change is None:
        return False
    over = speed.change.log_ratio - math.log1p(rule.limit / 100)
    if over > 0 and not speed.change.is_real:
        return True
    return abs(over) < speed.change.margin and speed.change.margin > NARROW


def awaits_layers(rule: Rule, comparison: Comparison) -> bool:
    if comparison.by_layers is None:
        return False
    over = rows_over(rule, comparison.by_layers)
    return over.height > 0 and not over["is_broken"].any()


def rows_over(rule: Rule, rows: pl.DataFrame) -> pl.DataFrame:
    """Those whose estimate is over the limit, by a change that is large enough for a verdict."""
    limit = pl.max_horizontal("least_pct", pl.lit(rule.limit))
    # Drift is taken out only on suspicion, so a row that is over the limit with it is not cleared either.
    over = rows.filter(pl.max_horizontal("adjusted_pct", "unadjusted_pct") > limit)
    return over.with_columns(is_broken=pl.col("is_real") & (pl.col("adjusted_pct") > limit))
