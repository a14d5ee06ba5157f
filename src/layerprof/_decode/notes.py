"""What was repaired, skipped or guessed while a file was decoded."""

from layerprof_probe.protocol.notes import note, warning


@warning
def events_repaired(events: int) -> str:
    return f"Repaired {events:,} event(s) that were not valid JSON."


@warning
def damaged_events_skipped(events: int) -> str:
    return f"Skipped {events:,} damaged event(s). Their time is missing from every figure."


@warning
def file_cut_short() -> str:
    return "The file is cut short. Its complete events were read, and the rest are lost."


@warning
def lines_are_not_rows(lines: int, first_line: int) -> str:
    return (
        f"Left out {lines:,} line(s) inside the table that are not rows, from line {first_line}. "
        "If the terminal wrapped long lines, names are cut short."
    )


@note
def encoding_guessed(encoding: str) -> str:
    return f"The file's encoding was guessed to be {encoding}. If names look wrong, save it as UTF-8."


@note
def totals_of_all_steps() -> str:
    return "This is a summary. Its times are totals over all that was recorded, with any start-up."


@note
def names_are_shortened(rows: int) -> str:
    return f"The tool cut {rows:,} of the names short."
