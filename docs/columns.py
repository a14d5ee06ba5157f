"""Writes columns.md from the declarations."""

from pathlib import Path

from layerprof._analysis.diff.compare import COMPARE_COLUMNS, DIFF_COLUMNS
from layerprof._analysis.diff.output_tables import EXAMPLE_COLUMNS, OUTPUT_COLUMNS
from layerprof._analysis.diff.speed import SPEED_COLUMNS
from layerprof._analysis.fit import FIT_COLUMNS
from layerprof._analysis.tables.catalogue import TABLES
from layerprof._analysis.tables.sweep import SWEEP_COLUMNS
from layerprof._analysis.tuning.result import TUNE_COLUMNS
from layerprof._model.categories import CATEGORIES
from layerprof._model.columns import COLUMNS

HEADERS = {name: (each.rows, each.columns) for name, each in TABLES.items()} | {
    "sweep": ("profile in a folder", SWEEP_COLUMNS),
    "diff": ("group of layers that `layerprof diff` aligned", DIFF_COLUMNS),
    "compare": ("group of layers that `layerprof compare` aligned", COMPARE_COLUMNS),
    "speed": ("comparison, in `layerprof compare --only speed`", SPEED_COLUMNS),
    "outputs": ("output of the model, in `layerprof compare --by outputs`", OUTPUT_COLUMNS),
    "examples": ("example, in `layerprof compare --by examples`", EXAMPLE_COLUMNS),
    "tune": ("variant, in `layerprof tune`. A is the original, and B the variant", TUNE_COLUMNS),
    "fit": ("size, in `layerprof fit`", FIT_COLUMNS),
}


def page():
    lines = [
        "# Tables and columns",
        "",
        "This page is generated from the declarations. Unknown is null, and shows as a dash. Where SOURCE is a",
        "collection, each table starts with `source`. A name ends in its unit. The categories are",
        f"{', '.join(CATEGORIES)}.",
    ]
    lines += ["", "| Table | One row for each | Columns |", "|---|---|---|"]
    for name, (rows, columns) in HEADERS.items():
        lines.append(f"| `{name}` | {rows} | {' '.join(f'`{each}`' for each in columns)} |")
    lines += ["", "## Meanings", "", "| Column | Meaning |", "|---|---|"]
    for name in sorted({each for _, columns in HEADERS.values() for each in columns}, key=str.lower):
        lines.append(f"| `{name}` | {COLUMNS[name].meaning} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page(), encoding="utf-8")
