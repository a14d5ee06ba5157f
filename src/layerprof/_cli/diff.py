"""layerprof diff"""

from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from . import flags
from .flags import Form, option

if TYPE_CHECKING:
    from .._analysis.diff.compare import Comparison
    from .._analysis.diff.rules import Rule
    from .._model.table import Table

ROWS_TO_READ = 20


class By(StrEnum):
    layers = "layers"
    modules = "modules"
    categories = "categories"


def diff(
    a: Annotated[Path, typer.Argument(metavar="A", show_default=False)],
    b: Annotated[Path, typer.Argument(metavar="B", show_default=False)],
    by: Annotated[By, typer.Option(case_sensitive=False, help="What a row is.")] = By.layers,
    fail_on: Annotated[
        list[str] | None, option("RULE", "Exit with 1 if it is broken. Repeat it for each rule.")
    ] = None,
    form: flags.Format = Form.table,
    top: flags.Top = None,
    html: Annotated[Path | None, option("FILE", "Also write the diff as a web page.")] = None,
) -> None:
    """Say what changed from A to B, and whether it is real.

    RULE is 'METRIC>N%', for latency, layer (any one layer's time), memory, flops or layers (their count).
    Verdicts and rules on time need at least 3 processes a side: profile with --processes 5.
    """
    from .._analysis.diff import rules
    from .._analysis.diff.compare import compare
    from .._api.sources import open_sources
    from .._storage import guard
    from . import output

    parsed = [rules.parse(text) for text in fail_on or ()]
    if html:
        guard.check(html, guard.Output.PAGE, [a, b])
    with output.progress() as progress:
        comparison = compare(open_sources([a], progress).single, open_sources([b], progress).single, by)
    comparison = replace(comparison, files=(str(a), str(b)))
    present(comparison, comparison.table, parsed, form, top, [html] if html else [])


def present(
    comparison: "Comparison",
    table: "Table",
    asked: Sequence["Rule"],
    form: Form,
    top: int | None,
    pages: Sequence[Path],
) -> None:
    """Prints it, writes its pages, and exits with 1 if a rule is broken."""
    from .._analysis.diff import answer, headline, rules
    from .._render.comparison import markdown
    from .._storage import atomic
    from . import output

    breaches = [text for rule in asked if (text := rules.breach(rule, comparison))]
    kept = rules.not_broken(asked, comparison)
    for page in pages:
        from .._render.web import diff_page, document

        atomic.write_page(page, document.html(diff_page.document(comparison, breaches)))
    for_reading, rows = form in (Form.table, Form.markdown), table.frame.height
    usual = ROWS_TO_READ // 2 if comparison.accuracy else ROWS_TO_READ
    shown = table.top(top if top is not None else usual if for_reading else rows)
    if form == Form.markdown:
        output.write(markdown(comparison, shown, rows, breaches, kept))
    elif form == Form.table:
        output.labelled(headline.lines(comparison))
        output.write("\n")
        output.table(shown, explain=False)
        if shown.frame.height < rows:
            output.remark(f"These are the first {shown.frame.height} of {rows:,} rows. --top N shows more.")
        _print_advice(comparison)
    else:
        output.remark(answer.sentence(comparison) or f"Matched {headline.matched(comparison)}.")
        output.table(shown, form)
    output.notes(headline.notes(comparison))
    if kept and form != Form.markdown:
        output.remark(f"Rules not broken: {'; '.join(kept)}.")
    for text in breaches:
        output.remark(f"Rule broken: {text}", output.RED)
    if breaches:
        raise typer.Exit(1)


def _print_advice(comparison: "Comparison") -> None:
    from .._analysis.diff import float_advice
    from .._render.cells import printable
    from . import output

    if advice := float_advice.advice(comparison):
        output.write("\n")
        output.heading("To leave in float")
        output.table(advice.table, explain=False)
        output.write("".join(f"{printable(line)}\n" for line in (advice.code or "").split("\n") if line))
        output.remark(advice.text)
