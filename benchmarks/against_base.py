"""Has a headline figure become worse since a commit? That commit and the working tree take turns in one run."""

import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import sides
import verdicts

#: Even, so that each side goes first as often as the other.
ROUNDS = 6


def take_turns(measure, base, now):
    """Each figure's values on each side, and the error of each side that failed."""
    values = defaultdict(lambda: {base: [], now: []})
    errors = {}
    for number in range(ROUNDS):
        for side in (now, base) if number % 2 else (base, now):
            if side in errors:
                continue
            try:
                for figure, value in measure(side).items():
                    values[figure][side].append(value)
            except subprocess.CalledProcessError as error:
                lines = (error.stderr or "").strip().splitlines()
                errors[side] = lines[-1] if lines else str(error)
    return values, errors


def median(values):
    """None unless every round gave a value."""
    if len(values) < ROUNDS or None in values:
        return None
    return statistics.median(values)


def amount(value, unit):
    return "none" if value is None else f"{value:,.2f} {unit}"


def compared(figure, base_values, now_values):
    """The cells of the figure's row. The last is its verdict."""
    base, now = median(base_values), median(now_values)
    cells = [figure.title, amount(base, figure.unit), amount(now, figure.unit)]
    if base is None:
        return [*cells, "", "", "not compared"]
    if now is None:
        return [*cells, "", "", "worse"]
    tolerance = max(figure.absolute_tolerance, figure.relative_tolerance * base)
    return [
        *cells,
        f"{now / base:.2f}" if base else "",
        amount(verdicts.spread(base_values, now_values), figure.unit),
        verdicts.verdict(base_values, now_values, tolerance),
    ]


def print_table(header, rows):
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for cells in (header, ["-" * width for width in widths], *rows):
        print("|", " | ".join(map(str.ljust, cells, widths)), "|")


def compare(names, base, now, folder):
    """Prints the table, and returns the exit status."""
    # It imports PyTorch, which a mistyped commit should not wait for.
    from headline import BENCHMARKS

    for name in names:
        if name not in BENCHMARKS:
            sys.exit(f"There is no benchmark {name} with --base. The choices are: {', '.join(BENCHMARKS)}.")
    sides.prepare(base)
    sides.prepare(now)
    rows, failures, broken = [], [], []
    for name in names or BENCHMARKS:
        print(f"Measuring {name}, in {ROUNDS} rounds", file=sys.stderr)
        with BENCHMARKS[name](folder) as measure:
            values, errors = take_turns(measure, base, now)
        rows += [compared(figure, each[base], each[now]) for figure, each in values.items()]
        failures += [f"No figure for `{name}` from {side.name}. {error}" for side, error in errors.items()]
        if now in errors:
            broken.append(name)
    print_table(["Figure (lower is better)", f"Base, {base.name}", "Now", "Ratio", "Spread", "Verdict"], rows)
    judged = [row[-1] for row in rows if row[-1] != "not compared"]
    print("", *failures, f"Worse: {judged.count('worse')} of the {len(judged)} figures compared.", sep="\n")
    if "worse" in judged or broken:
        return 1
    return 0 if judged else 2


def main(commit, names):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        return compare(names, sides.base_side(commit, folder / "base"), sides.working_side(folder / "now"), folder)
