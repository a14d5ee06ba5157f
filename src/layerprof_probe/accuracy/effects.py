"""Finds what each row's local error does to the outputs, by adding it alone to the reference."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from ..protocol.examination import EQUAL_DB
from ..runtimes.base import Arrays, Tap, Workload
from .store import Store

#: For an embedding, one example ranks the rows almost as well as eight do. A classifier's differ more.
MOST_EXAMPLES = 4
#: No batch of runs is begun after this long, and a further example only if it should end within the second.
MOST_SECONDS, FURTHER_EXAMPLE_SECONDS = 30, 6
#: The runs of a batch share a session, and their outputs are in memory together.
MOST_IN_BATCH, BATCH_BYTES = 48, 2**28


def effects(
    workload: Workload, examples: Sequence[Arrays], outputs: Sequence[Arrays], places: Sequence[str], errors: Store
) -> dict[str, float]:
    """The SQNR of the outputs' worst part, by place. If time runs out, the last places have none."""
    from .parts import Parts

    parts: dict[str, dict[str, Parts]] = {}
    overflowed = set()
    began = time.monotonic()
    for number, plain in enumerate(map(_floats, outputs[:MOST_EXAMPLES])):
        if not plain or (number and (number + 1) / number * (time.monotonic() - began) > FURTHER_EXAMPLE_SECONDS):
            break
        length = max(1, min(MOST_IN_BATCH, BATCH_BYTES // sum(each.nbytes for each in plain.values())))
        for first in range(0, len(places), length):
            if time.monotonic() - began > MOST_SECONDS:
                break
            batch = places[first : first + length]
            for place, changed in zip(batch, _with_each_error(workload, examples[number], number, batch, errors)):
                for name, array in plain.items():
                    if _is_comparable(array, changed.get(name)):
                        parts.setdefault(place, {}).setdefault(name, Parts()).add(array, changed[name])
                    else:
                        overflowed.add(place)
    worst = {
        place: min((part.sqnr_db for each in by_output.values() for part in each.pooled()), default=EQUAL_DB)
        for place, by_output in parts.items()
    }
    return worst | dict.fromkeys(overflowed, -EQUAL_DB)


def _with_each_error(
    workload: Workload, example: Arrays, number: int, places: Sequence[str], errors: Store
) -> list[Arrays]:
    def offset(place: str, run: int) -> Any | None:
        return errors.get(place, number) if place == places[run] else None

    tap = Tap(places, lambda place, run, array: None, is_reference=True, offset=offset)
    return workload.tapped([example] * len(places), tap) or []


def _floats(outputs: Arrays) -> Arrays:
    return {name: array for name, array in outputs.items() if array.dtype.kind == "f" and array.size}


def _is_comparable(plain: Any, changed: Any | None) -> bool:
    import numpy as np

    return changed is not None and changed.shape == plain.shape and (np.isfinite(changed) >= np.isfinite(plain)).all()
