"""Predicts a step's peak memory at sizes that were not run, from how each allocation follows a few small ones."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from layerprof_probe.protocol.amounts import plural, size
from layerprof_probe.protocol.memory import Allocations, Sizes

from .._model.table import Table
from .diff.verdicts import Matrix

FIT_COLUMNS = [
    "batch_size", "sequence_length", "total_bytes", "fits", "measured", "checkpointed_bytes", "fits_checkpointed",
]  # fmt: skip
#: An allocator holds more than the tensors in it: a device's rounds its blocks, and the C library's keeps freed ones.
DEVICE_MARGIN, HOST_MARGIN = 0.1, 0.25
#: Fits through the smallest and through the largest sizes must agree this closely, this many times further out.
TOLERANCE, REACH = 0.03, 8
#: No place in the step may be further from its curve than this share of the greatest rise.
MISFIT = 0.05
LARGEST = 2**24
MOST_NAMED = 3

Peak = Callable[[int], int]


@dataclass(frozen=True)
class Fit:
    sizes: Sizes
    by_length: bool
    memory_bytes: int
    #: None where the allocations do not follow the size.
    plain: Peak | None
    checkpointed: Peak | None

    @property
    def margin(self) -> float:
        return HOST_MARGIN if self.sizes.device == "cpu" else DEVICE_MARGIN

    def fits(self, total_bytes: int) -> bool:
        return total_bytes * (1 + self.margin) <= self.memory_bytes

    @property
    def limit(self) -> int:
        return (self.by_length and self.sizes.longest) or LARGEST

    def largest(self, peak: Peak) -> int:
        """0 if none fits."""
        low, high = 0, self.limit + 1
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if self.fits(peak(middle)) else (low, middle)
        return low


def of_sizes(sizes: Sizes, by_length: bool, memory_bytes: int) -> Fit:
    plain = _peak(sizes.plain, by_length)
    checkpointed = _peak(sizes.checkpointed, by_length) if sizes.checkpointed else None
    return Fit(sizes, by_length, memory_bytes, plain, checkpointed if plain else None)


def _measured(step: Allocations) -> int:
    return step.lasting_bytes + max(step.levels, default=0)


def _peak(steps: Sequence[Allocations], by_length: bool) -> Peak | None:
    """A line through the peaks would miss a place that is low in small steps and highest in large ones.

    Attention grows with the square of the length, however little that shows in short sequences.
    """
    known = {each.size: _measured(each) for each in steps}
    for degree in (2, 1) if by_length else (1, 2):
        for levels in ([each.levels for each in steps], [each.operator_levels for each in steps]):
            if len(set(map(len, levels))) > 1:
                continue
            totals = np.array([[0, *own] for own in levels], float) + [[each.lasting_bytes] for each in steps]
            first, last = (_through(steps[own], totals[own]) for own in (slice(degree + 1), slice(-degree - 1, None)))
            far, rise = REACH * steps[-1].size, (totals[-1] - totals[0]).max()
            is_on_curve = np.abs(first(steps[-1].size) - totals[-1]).max() <= MISFIT * rise
            if is_on_curve and abs(first(far).max() - last(far).max()) <= TOLERANCE * last(far).max():
                return _preferring(known, last)
    return None


def _through(steps: Sequence[Allocations], totals: Matrix) -> Callable[[int], Matrix]:
    terms = np.linalg.solve(np.vander([float(each.size) for each in steps]), totals)
    # Rounding leaves a small term where there is none, and far out it would outgrow the rest.
    terms[:-1][np.abs(terms[:-1]) < 1e-3] = 0
    return lambda size: np.vander([float(size)], len(steps)) @ terms


def _preferring(known: dict[int, int], predicted: Callable[[int], Matrix]) -> Peak:
    return lambda size: known.get(size) or round(float(predicted(size).max()))


def table(fit: Fit) -> Table:
    measured = {each.size: _measured(each) for each in fit.sizes.plain}
    listed = set(measured)
    if fit.plain:
        largest = [fit.largest(peak) for peak in (fit.plain, fit.checkpointed) if peak]
        reach = min(fit.limit, max(2 * max(largest), REACH * max(measured)))
        listed |= {max(measured) * 2**power for power in range(1, 25) if max(measured) * 2**power <= reach}
        listed |= {max(1, each) for each in largest}
    rows = []
    for own in sorted(listed):
        total = fit.plain(own) if fit.plain else measured[own]
        other = fit.checkpointed(own) if fit.checkpointed else None
        batch, length = (fit.sizes.batch_size, own) if fit.by_length else (own, fit.sizes.sequence_length)
        rows.append((batch, length, total, fit.fits(total), own in measured, other, other and fit.fits(other)))
    frame = pl.DataFrame(rows, schema=FIT_COLUMNS, orient="row", infer_schema_length=None)
    axis = "sequence_length" if fit.by_length else "batch_size"
    return Table.of("fit", frame, FIT_COLUMNS, [axis, *FIT_COLUMNS[2:]])


def sentence(fit: Fit) -> str:
    memory, what = size(fit.memory_bytes), "sequence length" if fit.by_length else "batch"
    if fit.sizes.weight_bytes > fit.memory_bytes:
        return f"Nothing fits in {memory}: the weights alone take {size(fit.sizes.weight_bytes)}."
    if fit.plain is None:
        return (
            f"It cannot predict: the model's allocations do not follow the {what}. Only the measured sizes are given."
        )
    if fit.plain(fit.limit) <= fit.plain(fit.sizes.plain[0].size):
        return f"It cannot predict: the model's memory does not change with the {what}."
    largest = fit.largest(fit.plain)
    if not largest:
        return f"Not even a {what} of 1 fits in {memory}: it takes about {size(fit.plain(1))}, before the margin."
    if largest == fit.sizes.longest and fit.by_length:
        return f"Its longest sequence, of {largest:,}, fits in {memory}, with a peak of {size(fit.plain(largest))}."
    return f"The largest {what} that fits in {memory} is {largest:,}, with a peak of {size(fit.plain(largest))}."


def lines(fit: Fit) -> Iterator[tuple[str, str]]:
    sizes = fit.sizes
    yield "Answer", sentence(fit)
    if fit.plain and fit.checkpointed and (further := fit.largest(fit.checkpointed)) > fit.largest(fit.plain):
        cost = sizes.checkpointed[-1].step_ns / sizes.plain[-1].step_ns - 1
        named = ", ".join(sizes.blocks[:MOST_NAMED]) + (f" … {sizes.blocks[-1]}" if sizes.blocks[MOST_NAMED:] else "")
        blocks = f"{plural(len(sizes.blocks), 'block')} ({named})" if sizes.blocks[1:] else f"the layers of {named}"
        time = f"A step then takes {max(0, cost):.0%} longer, as measured at {sizes.plain[-1].size}."
        yield "To go further", f"With checkpoints on {blocks}, {further:,} fits. {time} {sizes.how_to_checkpoint}"
    outside = "the framework itself" if sizes.device == "cpu" else "the device's context"
    yield "Margin", f"{fit.margin:.0%} is left for the allocator. What {outside} takes is not counted."
    measured = ", ".join(str(each.size) for each in sizes.plain)
    if fit.by_length:
        measured = f"lengths {measured}, at batch {sizes.batch_size}"
    else:
        measured = f"batches {measured}" + (f", at length {sizes.sequence_length}" if sizes.sequence_length else "")
    yield "Measured", f"{measured}, on {sizes.device}, with {size(sizes.weight_bytes)} of weights"
