"""Divides an output into parts, so that none hides another, and says how close each is.

A part is a set of slices along one axis: those with a scale of their own, such as a detector's scores beside its boxes;
those that hold whole numbers; or those that are ruined while the rest are not. Very large values that stand for a mask
are a part too, wherever they are.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import sums as of
from .error import decibels
from .sums import COUNT, ENERGY_A, FRACTIONS, NOISE, NONZERO_A, UNEQUAL, Sums

#: Slices have a scale of their own if this ratio parts them from the rest, and chance leaves such a gap this rarely.
LEAST_GAP, GAP_CHANCE = 6, 1e-6
#: An embedding has stray channels, dead or loud, which are no parts. They are few and apart, on an axis this long.
WIDE_AXIS, STRAY_SHARE, LEAST_RUN = 128, 0.05, 3
#: Stray channels that are this much larger than the rest would hide it, and so are a part after all.
HIDING_GAP = 30
#: A slice is ruined if its error has this share of its spread, and this many times the energy of the usual error.
RUINED_SHARE, STANDS_OUT = 0.5, 100
#: The errors of single values scatter more than those of long slices.
FEW_VALUES, FEW_STAND_OUT, FAR_OUT = 8, 1000, 1e5
#: Floats are taken for whole numbers if this many of them all are.
FEWEST_WHOLE = 4
#: A mask's values are at least this large, within the first ratio of each other, and the second above all others.
LEAST_MASK, MASK_WIDTH, MASK_GAP = 1000, 4, 64


@dataclass(frozen=True)
class Part:
    #: Where it is in its output, as in "[:, 4:84]". Empty for all of it.
    where: str
    cosine: float
    sqnr_db: float
    #: The error against the values' spread about their mean.
    spread_db: float
    values: int
    #: Of whole numbers, booleans or texts: how many differ.
    changed: int | None = None


def equality_part(where: str, values: int, changed: int) -> Part:
    """Whole numbers are equal or not, so their figures are those of one-hot vectors."""
    sqnr_db = decibels(values, 2 * changed)
    return Part(where, 1 - changed / values, sqnr_db, sqnr_db, values, changed)


class Parts:
    """Of one output of floats, pooled over the examples."""

    def __init__(self) -> None:
        #: The sums of the ordinary values, and under True those of masks.
        self._sums: dict[bool, Sums] = {}
        self._latest: dict[bool, Sums] = {}
        #: Probabilities that sum to 1 have one scale, however small some are.
        self.are_probabilities = True
        #: The axes along which a signal runs. Its quiet stretches have no scale of their own.
        self.sample_axes: set[int] = set()

    def add(self, a: Any, b: Any, is_counted: Any = True) -> None:
        """The two have one shape. Values that are not finite are left out."""
        a, b = np.atleast_1d(a, b)
        is_counted = np.isfinite(a) & np.isfinite(b) & is_counted
        is_mask = _is_mask(np.where(is_counted, np.abs(a), 0))
        self._latest = {
            kind: Sums.of(a, b, chosen)
            for kind, chosen in ((False, is_counted & ~is_mask), (True, is_mask))
            if chosen.any()
        }
        for kind, sums in self._latest.items():
            self._sums[kind] = self._sums[kind] + sums if kind in self._sums else sums
        self.are_probabilities = self.are_probabilities and _sum_to_one(a)

    def pooled(self) -> list[Part]:
        # Nearly all classes have next to no probability, and so next to no error, beside which any stands out.
        return self._parts(self._sums, sets_ruined_apart=not self.are_probabilities)

    def of_latest_example(self) -> list[Part]:
        """Divided by the scales of the examples so far. One example has too few values to show a ruined slice."""
        return self._parts(self._latest, sets_ruined_apart=False)

    def variation_db(self) -> float | None:
        """The error against how the values vary about each slice's own mean, along the axis where that is worst."""
        found = []
        for columns in self._sums[False].by_axis.values() if False in self._sums else ():
            varying = columns[:, (columns[COUNT] >= FEW_VALUES) & (of.spread(columns) < columns[ENERGY_A])]
            if varying[NOISE].sum():
                found.append(decibels(float(of.spread(varying).sum()), float(varying[NOISE].sum())))
        return min(found, default=None)

    @property
    def is_joined(self) -> bool:
        """Whether A itself holds different things side by side."""
        by_axis = self._sums[False].by_axis if False in self._sums else {}
        return any(len(list(self._groups_in_a(axis, columns))) > 1 for axis, columns in by_axis.items())

    def _parts(self, shown: dict[bool, Sums], sets_ruined_apart: bool) -> list[Part]:
        parts = []
        for is_mask, own in shown.items():
            pooled, suffix = self._sums[is_mask], " (its very large values)" * is_mask
            divided = []
            for axis, columns in pooled.by_axis.items():
                groups = list(self._groups_in_a(axis, columns))
                if sets_ruined_apart:
                    groups = [part for group in groups for part in _ruined_apart(columns, group)]
                for slices in groups if len(groups) > 1 else []:
                    is_whole = not is_mask and _are_whole(columns[:, slices].sum(1))
                    divided.append(_part(_where(axis, slices) + suffix, own.by_axis[axis][:, slices].sum(1), is_whole))
            # Parts that are each scaled in their own way may have a lower cosine together than any has alone.
            parts += [*divided, _part(suffix, own.whole, not is_mask and _are_whole(pooled.whole))]
        return [part for part in parts if part]

    def _groups_in_a(self, axis: int, columns: Any) -> Iterator[Any]:
        """The numbers of each group's slices."""
        slices = np.flatnonzero(columns[COUNT])
        if self.are_probabilities or axis in self.sample_axes:
            yield slices
            return
        is_whole = _are_whole(columns[:, slices])
        if is_whole.any():
            yield slices[is_whole]
        if not is_whole.all():
            yield from _by_scale(columns, slices[~is_whole])


def _part(where: str, sums: Any, is_whole: bool) -> Part | None:
    if not sums[COUNT]:
        return None
    if is_whole:
        return equality_part(where, int(sums[COUNT]), int(sums[UNEQUAL]))
    return Part(where, of.cosine(sums), of.sqnr_db(sums), of.spread_db(sums), int(sums[COUNT]))


def _are_whole(sums: Any) -> Any:
    return (sums[FRACTIONS] == 0) & (sums[NONZERO_A] >= FEWEST_WHOLE)


def _by_scale(columns: Any, slices: Any) -> Iterator[Any]:
    """Smallest first. Slices of zeros, and strays, go with the next larger ones."""
    scales = np.sqrt(columns[ENERGY_A, slices] / columns[COUNT, slices])
    order = np.argsort(scales, kind="stable")
    slices, scales = slices[order], scales[order]
    zeros = int((scales == 0).sum())
    gaps = scales[zeros + 1 :] / scales[zeros:-1]
    start, last_gap = 0, zeros
    for place in np.flatnonzero(gaps >= LEAST_GAP):
        end = zeros + int(place) + 1
        smaller, larger = slices[last_gap:end], slices[end:]
        # The chance that k values all fall below the others by a ratio of g is about g to the power of -k.
        if columns[NONZERO_A, smaller].sum() * np.log(gaps[place]) < -np.log(GAP_CHANCE):
            continue
        last_gap = end
        if not _are_strays(columns, smaller) and (gaps[place] >= HIDING_GAP or not _are_strays(columns, larger)):
            yield np.sort(slices[start:end])
            start = end
    yield np.sort(slices[start:])


def _are_strays(columns: Any, slices: Any) -> bool:
    length, runs = columns.shape[1], _runs(np.sort(slices))
    if runs[0][0] == 0 or runs[-1][1] == length or max(end - start for start, end in runs) >= LEAST_RUN:
        return False
    # Channels after a ReLU that are nearly always 0.
    is_sparse = columns[NONZERO_A, slices].sum() < columns[COUNT, slices].sum() / 2
    return is_sparse or (length >= WIDE_AXIS and len(slices) < STRAY_SHARE * length)


def _ruined_apart(columns: Any, slices: Any) -> list[Any]:
    own, whole = columns[:, slices], columns[:, slices].sum(1)
    is_used, is_short = own[ENERGY_A] > 0, own[COUNT] < FEW_VALUES
    # Where the whole is ruined, nothing is hidden, and its worst slices would only be a selection by chance.
    if not is_used.any() or whole[NOISE] >= RUINED_SHARE * whole[ENERGY_A]:
        return [slices]
    noise, spread = own[NOISE] / own[COUNT], of.spread(own) / own[COUNT]
    usual_noise, usual_spread = np.sort(noise[is_used])[(is_used.sum() - 1) // 2], np.median(spread[is_used])
    # A few values may all be small by chance, which excuses their error unless the rest have next to none.
    is_excused = ~is_used | (is_short & (noise < FAR_OUT * usual_noise))
    is_swamped = noise >= RUINED_SHARE * np.where(is_excused, np.maximum(spread, usual_spread), spread)
    stands_out = noise > usual_noise * np.where(is_short, FEW_STAND_OUT, STANDS_OUT)
    # Where most are swamped, theirs is the usual error. A few values must then stand out from the rest's.
    if is_swamped[is_used].mean() > 0.5:
        rest = noise[is_used & ~is_swamped]
        stands_out = ~is_short | (noise > STANDS_OUT * (np.median(rest) if len(rest) else 0))
    is_ruined = is_swamped & stands_out
    return [chosen for chosen in (slices[is_ruined], slices[~is_ruined]) if len(chosen)]


def _is_mask(magnitudes: Any) -> Any:
    is_mask = np.zeros(magnitudes.shape, bool)
    while (largest := magnitudes.max(initial=0)) >= LEAST_MASK:
        is_large = magnitudes > largest / MASK_WIDTH
        magnitudes = np.where(is_large, 0, magnitudes)
        if not 0 < magnitudes.max() <= largest / MASK_GAP:
            break
        is_mask |= is_large
    return is_mask


def _sum_to_one(a: Any) -> bool:
    axes = {a.ndim - 1, min(1, a.ndim - 1)}
    return bool(a.size and a.min() >= 0 and any(np.allclose(a.sum(axis), 1, atol=0.01) for axis in axes))


def _runs(slices: Any) -> list[tuple[int, int]]:
    """Of consecutive numbers: the first of each, and the one after its last."""
    breaks = np.flatnonzero(np.diff(slices) > 1)
    return list(zip(slices[np.r_[0, breaks + 1]].tolist(), (slices[np.r_[breaks, -1]] + 1).tolist()))


def _where(axis: int, slices: Any) -> str:
    runs = [str(start) if end == start + 1 else f"{start}:{end}" for start, end in _runs(slices)]
    listed = runs[0] if len(runs) == 1 else f"({', '.join(runs[:3])}{', ...' * (len(runs) > 3)})"
    return f"[{':, ' * axis}{listed}]"
