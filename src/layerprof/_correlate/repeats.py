"""Finds the steps of a trace that marks none, from what repeats in it.

A model's blocks repeat too, and are no steps. Where the two cannot be told apart, there are no steps: one stretch that
says so misleads nobody.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntFlag
from functools import cached_property

import numpy as np
import numpy.typing as npt
import polars as pl

from .._model.categories import PRODUCTS, category
from .._model.kernel_names import GRAPH_LAUNCH, family
from .._model.manifest import Manifest
from .._model.schema import SpanKind
from .._model.trace import end_ns, named, on_device
from . import nesting, step_notes
from .nesting import flagged, indexes, mask

Numbers = npt.NDArray[np.int64]

#: Two steps are alike if they have this share of their events in common, and most steps must be.
ALIKE, MOST = 0.8, 0.6
#: Less will do where they all begin and end alike, and nothing is left over.
ALIKE_IF_CLOSED = 0.6
#: At most this share of steps run no model, as where an epoch ends.
MOST_WITHOUT_MODEL = 0.2
#: A step is divided only into parts that are all this much alike.
SAME = 0.9
#: Names are counted in this many groups, which is enough to tell steps apart.
GROUPS = 128
MOST_TRIED, TRIED_OF_A_COUNT = 40, 2
#: With no sign that only a step has, a repeat needs so many turns, and so many names.
FEWEST_TURNS, FEWEST_NAMES = 3, 3
#: A transformer's block has at most so many attentions and matmuls.
BLOCK_ATTENTIONS, BLOCK_MATMULS = 2, 12
#: Among fewer steps than this none is trimmed, so a last one that a stray event made long is left out.
FEWEST_TRIMMED = 5

_TURN = r"(?i)step|iter|batch|request|sample|run|token|frame|image|epoch|call|infer"


class Sign(IntFlag):
    """What an event says about the stretch that it is in."""

    MATMUL = 1
    CONVOLUTION = 2
    ATTENTION = 4
    EMBEDDING = 8
    GRADIENT = 16
    OPTIMIZER = 32
    DATA = 64
    #: A range that is not named as a turn of a loop is.
    LABEL = 128
    ADDITION = 256
    #: A call of a module that is in no other.
    MODEL = 512
    MODEL_WORK = MATMUL | CONVOLUTION | ATTENTION | EMBEDDING


def inferred_steps(
    spans: pl.DataFrame, calls: pl.DataFrame, has_true_modules: bool, manifest: Manifest
) -> pl.DataFrame:
    """The start and length of each. Empty if nothing repeats as steps do."""
    events = _Events(_with_weights(_main_events(spans, has_true_modules), calls))
    found: _Turns | None = None
    parts = 1
    # The rarest names come first. What is found is then divided further, as where a loop logs in every tenth step.
    for turns in events.candidates():
        if turns.are_steps() and (found is None or turns.divide(found) or turns.complete(found)):
            found, parts = turns, 1
        elif found and parts == 1 and not found.have_signs_of_steps() and turns.divide(found) and turns.work.any():
            parts = round(len(turns.begins) / len(found.begins))
    if parts > 1:
        manifest.notes.append(step_notes.steps_have_like_parts(parts))
    return found.marks() if found else pl.DataFrame()


def _main_events(spans: pl.DataFrame, has_true_modules: bool) -> pl.DataFrame:
    """In order: ranges, modules, outermost operators, and kernels that no operator launched, each at its launch."""
    parent, launch = indexes(spans["parent"]), indexes(spans["launched_by"])
    kind = pl.col("kind")
    is_operator = mask(spans, kind == SpanKind.OPERATOR)
    is_real = is_operator & ~flagged(spans, "is_frame")
    # What a loader runs depends on the batch's size, and an epoch's last one may be short.
    around = nesting.enclosing(parent, is_real | flagged(spans, "is_data"))
    on_host = (is_operator | mask(spans, kind.is_in([SpanKind.ANNOTATION, SpanKind.MODULE]))) & (around < 0)
    is_work = mask(spans, on_device)
    is_loose = is_work & (launch >= 0) & (around[launch] < 0) & ~is_real[launch]
    # A replay is a turn even where its kernels were lost.
    is_replay = mask(spans, (kind == SpanKind.LAUNCH) & named(spans, GRAPH_LAUNCH)) & (around < 0)
    chosen = on_host | is_loose | is_replay
    rows = np.flatnonzero(chosen if chosen.any() else is_work)
    cause = np.where(launch[rows] >= 0, launch[rows], rows)
    is_module = mask(spans, kind == SpanKind.MODULE) & has_true_modules
    in_module = nesting.enclosing(parent, is_module) >= 0
    flags = {"is_gradient": Sign.GRADIENT, "is_optimizer": Sign.OPTIMIZER, "is_data": Sign.DATA}
    frame = spans.select("start_ns", end_ns)[cause].with_columns(
        spans["name"].gather(rows),
        call=spans["call"].gather(rows) if "call" in spans else pl.lit(None, pl.Int32),
        ran_ns=spans["start_ns"].gather(rows),
        is_work=is_work[rows],
        is_call=(is_work | is_real | is_replay)[rows],
        in_module=in_module[cause],
        sign=sum(flagged(spans, flag)[rows] * int(sign) for flag, sign in flags.items())
        + (is_module & ~in_module)[rows] * int(Sign.MODEL),
    )
    distinct = frame.filter("is_call").select("name", "is_work").unique("name").rows()
    signs = {name: int(_sign(name or "", is_kernel)) for name, is_kernel in distinct}
    labels = frame.filter(~pl.col("is_call"))["name"].unique().cast(pl.String)
    signs |= dict.fromkeys(labels.filter(~labels.str.contains(_TURN)), int(Sign.LABEL))
    of_name = pl.col("name").cast(pl.String).replace_strict(signs, default=0, return_dtype=pl.Int64)
    return frame.with_columns(pl.col("sign") | of_name).sort("start_ns", "ran_ns", -pl.col("end_ns"))


def _with_weights(events: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """Adds a `key`: the name and, for a matmul or a convolution, the shape of its weights. Those tell blocks apart."""
    matrices = pl.col("input_shapes").list.eval(pl.element().filter(pl.element().list.len() >= 2))
    last = calls.select("call", weights=matrices.list.last())
    events = events.join(last, on="call", how="left", maintain_order="left")
    sign, weights = pl.col("sign"), pl.col("weights")
    has_weights = (sign & int(Sign.CONVOLUTION) > 0) | ((sign & int(Sign.MATMUL) > 0) & (weights.list.len() == 2))
    shape = pl.when(has_weights & (sign & int(Sign.GRADIENT) == 0)).then(weights.hash()).fill_null(0)
    return events.with_columns(key=pl.col("name").to_physical().fill_null(0).cast(pl.UInt64) ^ shape).drop("weights")


def _sign(name: str, is_kernel: bool) -> Sign:
    kind = category(family(name) or "") if is_kernel else category(name)
    if kind == "attention" or re.search(r"(?i)(?<!log)(?<!log_)softmax", name[:200]):
        return Sign.ATTENTION
    if kind in PRODUCTS:
        return Sign.CONVOLUTION if kind == "convolution" else Sign.MATMUL
    if re.search(r"(?i)(::|_|^)add(_|v2|$|<)", name[:400]):
        return Sign.ADDITION
    return Sign.EMBEDDING if kind == "embedding" else Sign(0)


class _Events:
    def __init__(self, frame: pl.DataFrame) -> None:
        _, self.first, self.names, self.counts = np.unique(frame["key"].to_numpy(), True, True, True)
        self.start, self.end, self.sign, self.in_module, self.is_work = (
            frame[column].to_numpy() for column in ("start_ns", "end_ns", "sign", "in_module", "is_work")
        )
        self._ranges = np.flatnonzero(~frame["is_call"].to_numpy())
        self.groups = np.argsort(np.argsort(-self.counts, kind="stable"))[self.names] % GROUPS

    def candidates(self) -> Iterator["_Turns"]:
        """Each takes a name to occur once in a step."""
        for count in np.unique(self.counts[self.counts > 1])[:MOST_TRIED]:
            names = np.flatnonzero(self.counts == count)
            for name in names[np.argsort(self.first[names])][:TRIED_OF_A_COUNT]:
                places = np.flatnonzero(self.names == name)
                if (begins := self._after_each(places)) is not None:
                    yield _Turns(self, begins, is_closed=True)
                yield _Turns(self, self._outside_ranges(self._beginnings(places)))

    def _after_each(self, places: Numbers) -> Numbers | None:
        """Steps of unequal lengths, where the name comes near the end of each, and the trace has only whole ones."""
        tail = self.names[places[-1] :]
        if len(set(np.diff(places))) < 2 or len(tail) > np.diff(places).min():
            return None
        following = self.names[places[:-1, None] + np.arange(len(tail) + 1)]
        is_alike = (following == np.append(tail, self.names[0])).all()
        return np.append(0, places[:-1] + len(tail)) if is_alike else None

    def _beginnings(self, places: Numbers) -> Numbers:
        """A step begins as far before that name as the trace's start is like the end of a step."""
        reach = min(places[0], int(np.diff(places).min()) - 1)
        before = self.names[places[0] - reach : places[0]] != self.names[places[-1] - reach : places[-1]]
        shared = reach - 1 - np.flatnonzero(before).max(initial=-1)
        moved = places - shared
        return moved if (self.names[moved] == self.names[moved[0]]).all() else places

    def _outside_ranges(self, begins: Numbers) -> Numbers:
        """A step does not begin in the middle of a range that each step has, such as the loading of its batch."""
        ranges = self._ranges
        following = np.searchsorted(begins, ranges, side="right")
        holds_one = np.searchsorted(self.start[begins], self.end[ranges]) - following == 1
        moved = begins.copy()
        np.minimum.at(moved, following[holds_one], ranges[holds_one])
        return moved if (self.names[moved] == self.names[moved[0]]).all() else begins

    def has(self, sign: Sign, begin: int, end: int | None = None) -> int:
        return int(np.count_nonzero(self.sign[begin:end] & sign))


@dataclass
class _Turns:
    events: _Events
    #: The place of each turn's first event.
    begins: Numbers
    #: Whether the last one is known to end where the trace does.
    is_closed: bool = False

    @cached_property
    def ends(self) -> Numbers:
        """The last turn is taken to have as many events as the others, and whatever follows to be in none."""
        names, sizes = self.events.names, np.diff(self.begins)
        usual = len(names) if self.is_closed else int(np.median(sizes))
        # It may be one of the longer ones, as where a loop logs now and then.
        ends = self.begins[-1] + np.unique(np.append(sizes[sizes > usual], usual))
        ends = ends[ends <= len(names)]
        ends = ends[names[ends - 1] == names[self.begins[1] - 1]]
        return np.append(self.begins[1:], ends[0] if len(ends) else min(self.begins[-1] + usual, len(names)))

    @cached_property
    def likeness(self) -> npt.NDArray[np.float64]:
        """The share of its events that each turn has in common with the usual one."""
        turn = np.repeat(np.arange(len(self.begins)), self.ends - self.begins)
        cells = turn * GROUPS + self.events.groups[self.begins[0] : self.ends[-1]]
        counts = np.bincount(cells, minlength=GROUPS * len(self.begins)).reshape(-1, GROUPS)
        usual = np.median(counts[:-1], axis=0)
        return np.asarray(np.minimum(counts, usual).sum(axis=1) / np.maximum(counts.sum(axis=1), usual.sum()))

    @cached_property
    def whole(self) -> int:
        """How many there are, without a last one that the trace stops in."""
        size = self.ends - self.begins
        is_as_long = self.likeness[-1] >= ALIKE and size[-1] >= 0.98 * size[:-1].min()
        updates = [self.events.has(Sign.OPTIMIZER, self.begins[at], self.ends[at]) for at in (-2, -1)]
        has_updated = self.likeness[-1] >= SAME and 0 < updates[0] == updates[1]
        return len(self.begins) - (not (self.is_closed or is_as_long or has_updated))

    @cached_property
    def usual(self) -> tuple[int, int]:
        place = int(self.likeness.argmax())
        return int(self.begins[place]), int(self.ends[place])

    def are_steps(self) -> bool:
        events, first = self.events, int(self.begins[0])
        # Too few events for a step are looked at first, since that costs nothing.
        if np.median(np.diff(self.begins)) < FEWEST_NAMES or events.in_module[self.begins].any():
            return False
        if (np.diff(events.start[self.begins]) <= 0).any() or self.whole < 2:
            return False
        last = int(self.ends[self.whole - 1])
        if (self.likeness[: self.whole] >= (ALIKE_IF_CLOSED if self.is_closed else ALIKE)).mean() < MOST:
            return False
        # A name that comes twice in a step cuts it into the part with the model and a part without.
        if self.work.any() and (self.work == 0).mean() > MOST_WITHOUT_MODEL:
            return False
        if not self._hold_enough(first, last):
            return False
        # What a step does once is missing from a block, and from a micro-batch.
        for sign in (Sign.OPTIMIZER, Sign.EMBEDDING, Sign.GRADIENT):
            begin = 0 if sign is Sign.EMBEDDING else first
            if events.has(sign, begin) and not events.has(sign, *self.usual):
                return False
        if self._have_names_of_their_own() and not events.has(Sign.OPTIMIZER, *self.usual):
            return False
        return self.have_signs_of_steps() or self._cannot_be_blocks(last)

    def _hold_enough(self, first: int, last: int) -> bool:
        """Updates of weights are steps whatever else ran. Other turns leave over no more than a part of one."""
        events = self.events
        inside, each = events.has(Sign.MODEL_WORK, first, last), events.has(Sign.MODEL_WORK, *self.usual)
        if events.has(Sign.OPTIMIZER, *self.usual):
            return bool(inside) or not events.has(Sign.MODEL_WORK, 0)
        if not events.has(Sign.MODEL_WORK, 0):
            return 2 * (last - first) >= len(events.names)
        return events.has(Sign.MODEL_WORK, last) <= each and inside >= events.has(Sign.MODEL_WORK, 0, first)

    @cached_property
    def work(self) -> Numbers:
        """For each whole turn, a sum that is the same if its matmuls and the like are. A kernel's name may vary."""
        events = self.events
        weights = np.where(events.is_work, 1, (events.names + 1) ** 2)
        counts = np.append(0, np.cumsum(weights * (events.sign & Sign.MODEL_WORK > 0)))
        return np.asarray(counts[self.ends] - counts[self.begins])[: self.whole]

    def _have_names_of_their_own(self) -> bool:
        """As blocks have, whose ranges say which each is."""
        events, inside = self.events, slice(self.begins[0], self.ends[-1])
        is_own = (events.sign[inside] & Sign.LABEL > 0) & (2 * events.counts[events.names[inside]] < len(self.begins))
        turns = np.searchsorted(self.begins - self.begins[0], np.flatnonzero(is_own), side="right")
        return 2 * len(np.unique(turns)) > len(self.begins)

    def have_signs_of_steps(self) -> bool:
        signs = self.events.sign[slice(*self.usual)]
        has_forward = ((signs & Sign.MODEL_WORK > 0) & (signs & Sign.GRADIENT == 0)).any()
        turning = Sign.OPTIMIZER | Sign.DATA | Sign.EMBEDDING | Sign.GRADIENT | Sign.MODEL
        return bool((signs & Sign.OPTIMIZER).any() or (has_forward and (signs & turning).any()))

    def _cannot_be_blocks(self, last: int) -> bool:
        events, (begin, end) = self.events, self.usual
        names = np.unique(events.names[begin:end])
        if len(names) < FEWEST_NAMES or events.has(Sign.GRADIENT, begin, end):
            return False
        attentions = np.flatnonzero(events.sign[begin:end] & Sign.ATTENTION)
        is_small = len(attentions) <= BLOCK_ATTENTIONS and events.has(Sign.MATMUL, begin, end) <= BLOCK_MATMULS
        # A classifier's softmax comes after all of its matmuls.
        attends = len(attentions) and events.has(Sign.MATMUL, begin + attentions[0], end)
        if is_small and attends and not events.has(Sign.CONVOLUTION, begin, end):
            return False
        # A block ends by adding its result to its input.
        products = np.flatnonzero(events.sign[begin:end] & Sign.MODEL_WORK)
        if 0 < len(products) <= BLOCK_MATMULS and events.has(Sign.ADDITION, begin + products[-1], end):
            return False
        # Between a model's stages there are other layers, and before its blocks a stem.
        before = events.names[: self.begins[0]]
        has_stem = 0 < events.has(Sign.MODEL_WORK, 0, len(before)) < len(products)
        is_cut = np.array_equal(before, events.names[end - len(before) : end])
        if len(products) <= BLOCK_MATMULS and (len(set(self.work[1:])) > 1 or (has_stem and not is_cut)):
            return False
        # After a model's blocks comes its head. After a loop's steps comes at most a part of one.
        rest = events.names[last:]
        if events.has(Sign.MODEL_WORK, last) and not np.isin(rest, names).all():
            return False
        is_all = self.begins[0] == 0 and not len(rest)
        has_one_layer = events.has(Sign.MODEL_WORK, begin, end) == 1
        return self.whole >= FEWEST_TURNS * (4 if has_one_layer else 1) or (is_all and not is_small)

    def complete(self, other: "_Turns") -> bool:
        """Whether these are the same steps, cut so that none is left over."""
        return self.is_closed and len(self.begins) == len(other.begins) > other.whole

    def divide(self, larger: "_Turns") -> bool:
        """Whether these are the steps, and `larger` only groups of them. A part that has a model's head is not."""
        if len(self.begins) < 2 * len(larger.begins) - 1 or np.median(self.likeness) < SAME:
            return False
        each = self.work[1:]
        if each.any():
            return bool((each == each[0]).all() and self.likeness[1 : self.whole].min() >= 0.5)
        return bool(self.likeness[1 : self.whole].min() >= SAME)

    def marks(self) -> pl.DataFrame:
        """A step lasts until the next begins. The last has no next, so it gets the pause that follows the others.

        Whatever begins in that pause, after `closes_ns`, is not its own.
        """
        events, count = self.events, self.whole
        starts = events.start[self.begins]
        finished = np.maximum.reduceat(events.end[: self.ends[-1]], self.begins)
        pause = max(0, int(np.median(starts[1:] - finished[:-1])))
        lengths = np.append(np.diff(starts), finished[-1] + pause - starts[-1])
        last_gap = events.start[self.ends[-1] - 1] - events.end[self.begins[-1] : self.ends[-1] - 1].max(initial=0)
        if count == len(starts) and 2 < count < FEWEST_TRIMMED and last_gap > lengths[:-1].max():
            count -= 1
        # Nor is what begins just as it ends.
        lengths[count - 1] -= 1
        closes = starts + lengths
        if self.ends[-1] < len(events.start):
            closes[-1] = min(closes[-1], max(finished[-1], events.start[self.ends[-1]] - 1))
        return pl.DataFrame({"start_ns": starts, "duration_ns": lengths, "closes_ns": closes}).head(count)
