"""Divides the examples: some to calibrate and search on, and others to check the winner on."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from layerprof_probe.inputs import shared_inputs

from ..dataset import Dataset
from ..runner import Example
from ..turns import fair_order

#: More than these would take longer to prepare than they could tell.
MOST_PREPARED = 2000
#: With fewer, nothing that loses precision is tried.
FEWEST = 8
#: A figure that is no count of labels is known well enough from so many.
MOST_WITHOUT_COUNTS = 256
MOST_FOR_CALIBRATION, CALIBRATION_SECONDS = 100, 3


@dataclass(frozen=True)
class Examples:
    """With no repeats, which would let the winner be checked on what it was chosen by."""

    #: Any stretch of them has small and large ones in the whole's proportions.
    in_fair_order: list[Example]
    #: The smallest and the largest along each axis of each array.
    extremes: list[Example]
    digest: str

    @staticmethod
    def of(listed: Sequence[Example]) -> "Examples":
        distinct: dict[bytes, Example] = {}
        sizes: dict[tuple[str, int], dict[int, Example]] = {}
        for example in listed:
            arrays, digest = shared_inputs.read(str(example.file)), hashlib.sha256()
            for name, array in sorted(arrays.items()):
                digest.update(f"{name} {array.shape}".encode() + array.tobytes())
                for axis, size in enumerate(array.shape):
                    sizes.setdefault((name, axis), {}).setdefault(size, example)
            distinct.setdefault(digest.digest(), example)
        every = list(distinct.values())
        extremes = [by_size[end(by_size)] for by_size in sizes.values() for end in (min, max)]
        order = fair_order([each.file for each in every])
        whole = hashlib.sha256(b"".join(distinct)).hexdigest()
        return Examples([every[number] for number in order], list(dict.fromkeys(extremes)) or every[:1], whole)


@dataclass(frozen=True)
class Sizes:
    """How many examples there is time for. A run that resumes keeps the first one's, and so the same sets."""

    search: int
    held_out: int
    calibration: int

    @staticmethod
    def of(most_searched: int, most_held_out: int, example_seconds: float) -> "Sizes":
        calibration = max(FEWEST, min(MOST_FOR_CALIBRATION, int(CALIBRATION_SECONDS / example_seconds)))
        return Sizes(max(FEWEST // 2, most_searched), max(FEWEST // 2, most_held_out), calibration)


@dataclass(frozen=True)
class Split:
    search: list[Example]
    #: Empty where there are too few to hold any out.
    held_out: list[Example]
    calibration: list[Example]

    @staticmethod
    def of(examples: Examples, sizes: Sizes) -> "Split":
        every = examples.in_fair_order
        if len(every) < FEWEST:
            return Split(every, [], every)
        count = min(len(every) // 2, sizes.search)
        # The extremes come first, where they show soonest whether a variant takes every shape.
        extremes = examples.extremes[: count // 2] if len(examples.extremes) > 1 else []
        others = [each for each in every if each not in extremes]
        search = [*extremes, *others[: count - len(extremes)]]
        # The last of the search's are the least often judged.
        return Split(search, others[count - len(extremes) :][: sizes.held_out], search[-sizes.calibration :])


def sample_of(dataset: Dataset) -> Dataset:
    """Evenly from all of it, since a dataset is often sorted by class."""
    names = list(dataset.items)
    count = min(len(names), MOST_PREPARED)
    chosen = [names[place * len(names) // count] for place in range(count)]
    return replace(dataset, items={name: dataset.items[name] for name in chosen})
