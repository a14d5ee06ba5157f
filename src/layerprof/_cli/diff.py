"""layerprof diff"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from . import flags
from .flags import Form, option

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
    from .._analysis.diff import headline, rules
    from .._analysis.diff.compare import compare
    from .._api.sources import open_sources
    from .._render.comparison import markdown
    from .._storage import atomic
    from . import output

    parsed = [rules.parse(text) for text in fail_on or ()]
    with output.progress() as progress:
        comparison = compare(open_sources([a], progress).single, open_sources([b], progress).single, by)
    breaches = [text for rule in parsed if (text := rules.breach(rule, comparison))]
    if html:
        from .._render.web import diff_page, document

        atomic.check_not_source(html, [a, b])
        atomic.write_text(html, document.html(diff_page.document(comparison, breaches)))
    for_reading = form in (Form.table, Form.markdown)
    rows = comparison.table.frame.height
    shown = comparison.table.top(top if top is not None else ROWS_TO_READ if for_reading else rows)
    if form == Form.table:
        output.labelled(headline.lines(comparison))
        output.write("\n")
    elif not for_reading:
        output.remark(f"Matched {headline.matched(comparison)}.")
    if form == Form.markdown:
        output.write(markdown(comparison, shown, breaches))
    else:
        output.table(shown, form, explain=False)
    if form == Form.table and shown.frame.height < rows:
        output.remark(f"These are the {shown.frame.height} largest changes of {rows:,}. --top N shows more.")
    output.notes(comparison.notes)
    for text in breaches:
        output.remark(f"Rule broken: {text}", output.RED)
    if breaches:
        raise typer.Exit(1)
