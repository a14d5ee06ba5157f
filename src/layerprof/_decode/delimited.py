"""Tables as people save them: any separator, encoding and number style, with titles and blank rows around them."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator

from .._model.errors import InputError

SEPARATORS = "\t|;,"
_UNKNOWN = {"", "-", "–", "—", "n/a", "#n/a", "na", "nan", "null", "none"}
_SPACERS = re.compile(r"[\s'’]")


def header_key(cell: str) -> str:
    """A header without its letter case, spacing and punctuation."""
    return re.sub(r"[^a-z0-9]", "", re.sub("[µμ]", "u", cell.lower()))


def find_separator(text: str, headers: Collection[str], least: int) -> str | None:
    """The one that splits some early line into the most of the headers, which are given as their keys."""
    lines = [line for line in text.split("\n", 200)[:200] if len(line) < 65536]
    counts = {
        separator: max(
            (len({header_key(cell) for cell in line.split(separator)} & set(headers)) for line in lines), default=0
        )
        for separator in SEPARATORS
    }
    best = max(counts, key=counts.__getitem__)
    return best if counts[best] >= least else None


def rows(text: str, separator: str, fail: Callable[[str], InputError]) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with its line number."""
    if separator == "|":
        listed: Iterable[tuple[int, list[str]]] = enumerate(map(_markdown_cells, text.split("\n")), 1)
    else:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=False)
        listed = ((reader.line_num, cells) for cells in reader)
    line = 0
    try:
        for line, cells in listed:
            if any(cell.strip() for cell in cells):
                yield line, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise fail(f"cannot be read after line {line}: {error}. Look for a quote that is not closed.") from None


def _markdown_cells(line: str) -> list[str]:
    if re.fullmatch(r"[\s|:-]*", line):
        return []
    cells = re.split(r"(?<!\\)\|", line.strip().removeprefix("|").removesuffix("|"))
    return [re.sub(r"\\([^\w\s]|_)", r"\1", cell.strip().strip('"')) for cell in cells]


def is_unknown(cell: str) -> bool:
    return cell.lower() in _UNKNOWN


class Numbers:
    """Reads a file's numbers in the one style that all of them together show."""

    def __init__(self, fractions: Collection[str], wholes: Collection[str], separator: str) -> None:
        fractions, wholes = ([_SPACERS.sub("", cell) for cell in set(cells)] for cells in (fractions, wholes))
        self.decimal = _decimal_mark(fractions, wholes, separator)

    def read(self, cell: str) -> float | None:
        """Raises ValueError with the reason."""
        if is_unknown(cell):
            return None
        digits = _SPACERS.sub("", cell)
        if self.decimal is None and re.search("[.,]", digits):
            whole = re.sub("[.,]", "", digits)
            raise ValueError(
                f"its mark could be a decimal or a thousands one. If it is decimal, add a zero to this one number "
                f"({digits}0). If not, save the file with no thousands separators ({whole})"
            )
        decimal, group = (",", ".") if self.decimal == "," else (".", ",")
        if not re.fullmatch(
            rf"\+?(\d*|\d{{1,3}}([{group}]\d{{2,3}})*[{group}]\d{{3}})([{decimal}]\d*)?([eE][-+]?\d+)?", digits
        ):
            raise ValueError("it is not a number of 0 or more. Correct the cell or empty it")
        value = float(digits.replace(group, "").replace(decimal, "."))
        if value > 2**53:
            raise ValueError("it is too large. Correct the cell or empty it")
        return value


def _decimal_mark(fractions: list[str], wholes: list[str], separator: str) -> str | None:
    """None where the file cannot tell, as when its only such number is 1,234."""
    votes = dict.fromkeys(".,", 0)
    for mark, other in (".,", ",."):
        cannot_group = re.compile(rf"(\d{{4}}|^0?|[{other}]\d{{3}})[{mark}]\d|[{mark}](\d{{1,2}}|\d{{4,}})([eE]|$)")
        grouped = re.compile(rf"[1-9]\d{{0,2}}([{other}]\d{{3}})+")
        votes[mark] += sum(bool(cannot_group.search(cell)) for cell in fractions + wholes)
        votes[mark] += sum(bool(grouped.fullmatch(cell)) and cell.count(other) > 1 for cell in fractions)
        votes[mark] += sum(bool(grouped.fullmatch(cell)) and not cell.endswith(f"{other}000") for cell in wholes)
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    marks = {mark for cell in fractions for mark in ".," if mark in cell} or {"."}
    ungrouped = any(re.fullmatch(r"\d{4,}", cell) for cell in fractions)
    # Whole numbers with no separators show a file that a program wrote, and programs write a decimal point.
    if marks == {"."} and any(re.fullmatch(r"\d{5,}", cell) for cell in wholes):
        return "."
    usual = "," if separator == ";" else "."
    return marks.pop() if len(marks) == 1 and (ungrouped or usual in marks or not fractions) else None
