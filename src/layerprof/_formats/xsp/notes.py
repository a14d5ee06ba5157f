"""What is said of XSP's tables and traces."""

from layerprof_probe.protocol.notes import note, warning


@note
def layers_moved_to_one_clock(runtime: str, shift_us: float) -> str:
    return (
        f"{runtime}'s clock and CUDA's disagreed. The layers were moved by {shift_us:+,.0f} µs, so that each holds "
        "its own wait for the GPU. No duration was changed."
    )


@warning
def numbers_may_be_rounded() -> str:
    return "Some whole numbers are in scientific notation, so a spreadsheet may have rounded them."


@warning
def line_is_not_a_row(line: int, content: str) -> str:
    return f"Line {line} is not a row of the table, and was left out: {content}"


@warning
def row_count_differs(stated: int, found: int) -> str:
    return f"The page says that it has {stated:,} entries but holds {found:,}, so totals are off."
