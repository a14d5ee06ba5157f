"""A diff as Markdown."""

from collections.abc import Sequence

from .._analysis.diff.compare import Comparison
from .._analysis.diff.headline import lines
from .._model.table import Table
from .cells import printable
from .formats import as_markdown, escape_markdown


def markdown(comparison: Comparison, shown: Table, breaches: Sequence[str]) -> str:
    """For a pull request: the summary, then only the columns that a reviewer needs."""

    def text(value: str) -> str:
        return escape_markdown(printable(value))

    listed = [f"- **Rule broken:** {text(breach)}" for breach in breaches]
    listed += [f"- **{label}:** {text(value)}" for label, value in lines(comparison)]
    listed += [f"- **{'Warning' if note.warning else 'Note'}:** {text(note.text)}" for note in comparison.notes]
    columns = [name for name in shown.frame.columns if name in shown.brief]
    hidden = comparison.table.frame.height - shown.frame.height
    rest = f"\n{hidden:,} smaller row(s) are not shown.\n" if hidden else ""
    return (
        "### Profile diff\n\n"
        + "\n".join(listed)
        + "\n\n"
        + as_markdown(Table(shown.name, shown.frame[columns]))
        + rest
    )
