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
    outputs = "outputs"
    examples = "examples"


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
    Verdicts and rules on time need at least 3 processes a side: profile with --processes 5. The two profiles that
    compare -o saves also have the outputs' figures, and take its rules.
    """
    from .._analysis.diff import rules
    from .._analysis.diff.compare import compare
    from .._analysis.diff.speed import are_sides_of_one_comparison
    from .._api.diffs import OF_OUTPUTS, table_of
    from .._api.sources import open_sources
    from .._storage import guard
    from . import output

    parsed = [rules.parse(text) for text in fail_on or ()]
    if html:
        guard.check(html, guard.Output.PAGE, [a, b])
    with output.progress() as progress:
        sides = open_sources([a], progress).single, open_sources([b], progress).single
        comparison = compare(*sides, "layers" if by in OF_OUTPUTS else by)
    if not are_sides_of_one_comparison(*sides):
        comparison = replace(comparison, files=(str(a), str(b)))
    present(comparison, table_of(comparison, by), parsed, form, top, [html] if html else [])


def present(
    comparison: "Comparison",
    table: "Table",
    asked: Sequence["Rule"],
    form: Form,
    top: int | None,
    pages: Sequence[Path],
) -> None:
    """Prints it and writes its pages. It exits with 1 if an asked rule is broken, and 2 if one cannot be judged."""
    from .._analysis.diff import answer, gates, headline
    from .._render.comparison import markdown
    from .._storage import atomic
    from . import output

    outcomes = gates.outcomes(comparison, asked)
    for page in pages:
        from .._render.web import diff_page, document

        atomic.write_page(page, document.html(diff_page.document(comparison, outcomes)))
    for_reading, rows = form in (Form.table, Form.markdown), table.frame.height
    usual = ROWS_TO_READ // 2 if comparison.accuracy else ROWS_TO_READ
    shown = table.top(top if top is not None else usual if for_reading else rows)
    if form == Form.markdown:
        output.write(markdown(comparison, shown, rows, outcomes))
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
    output.notes(each.warning for each in outcomes if each.warning)
    undecided = [each for each in outcomes if each.status is gates.Status.UNDECIDED and each.rule in asked]
    for each in outcomes:
        if each not in undecided[-1:] and (form != Form.markdown or each.status is not gates.Status.KEPT):
            output.remark(f"{each.status.value}: {each}", "" if each.status is gates.Status.KEPT else output.RED)
    if undecided:
        output.error(f"The rule {undecided[-1].rule} cannot be judged: {undecided[-1].note.text}")
    if any(each.status is gates.Status.BROKEN and each.rule in asked for each in outcomes):
        raise typer.Exit(1)
    if undecided:
        raise typer.Exit(2)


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
