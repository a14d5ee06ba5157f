"""A diff or a tuning as Markdown."""

from collections.abc import Iterable, Sequence

from .._analysis.diff import output_tables
from .._analysis.diff.compare import Comparison
from .._analysis.diff.float_advice import advice
from .._analysis.diff.gates import Outcome, Status
from .._analysis.diff.headline import lines, notes
from .._analysis.tuning import answer
from .._analysis.tuning.result import Tuning
from .._model.table import Table
from .cells import printable
from .formats import as_markdown, escape_markdown


def markdown(comparison: Comparison, shown: Table, rows: int, outcomes: Sequence[Outcome]) -> str:
    """For a pull request: the summary, then only the columns that a reviewer needs. `shown` is the head of `rows`."""
    ordered = sorted(outcomes, key=lambda each: each.status is Status.KEPT)
    listed = [f"- **{each.status.value}:** {_text(str(each))}" for each in ordered]
    listed += [f"- **Warning:** {_text(each.warning.text)}" for each in outcomes if each.warning]
    listed += [f"- **{label}:** {_text(value)}" for label, value in lines(comparison)]
    listed += [f"- **{'Warning' if note.warning else 'Note'}:** {_text(note.text)}" for note in notes(comparison)]
    accuracy, hidden = comparison.accuracy, rows - shown.frame.height
    parts = ["### Comparison" if accuracy else "### Profile diff", "\n".join(listed), _brief(shown)]
    if hidden:
        parts.append(f"{hidden:,} smaller row(s) are not shown.")
    if accuracy and accuracy.outputs and shown.name != "outputs":
        parts += ["#### Outputs", _brief(output_tables.outputs(accuracy))]
    if found := advice(comparison):
        parts += ["#### To leave in float", _brief(found.table), _text(found.text)]
        # Indented, since a name could close a fence.
        parts += ["\n".join(f"    {printable(line)}" for line in found.code.split("\n"))] if found.code else []
    return "\n\n".join(parts) + "\n"


def tuning_markdown(tuning: Tuning, table: Table) -> str:
    listed = [f"- **{label}:** {_text(value)}" for label, value in answer.lines(tuning)]
    listed += [f"- **{'Warning' if note.warning else 'Note'}:** {_text(note.text)}" for note in tuning.notes]
    reasons = [f"- {_text(names)} {_text(why)}" for names, why in answer.reasons(tuning)]
    edits = [f"    {printable(line)}" for line in answer.code(tuning)] if tuning.is_script else []
    parts = ["### Tuning", "\n".join(listed), _brief(table), "\n".join(edits), "\n".join(reasons)]
    return "\n\n".join(filter(None, parts)).rstrip() + "\n"


def labelled_markdown(lines: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"- **{label}:** {_text(value)}" for label, value in lines)


def _brief(table: Table) -> str:
    columns = [name for name in table.frame.columns if name in table.brief]
    return as_markdown(Table(table.name, table.frame[columns])).rstrip("\n")


def _text(value: str) -> str:
    return escape_markdown(printable(value))
