"""Has both models' values looked at, and says what was found."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from layerprof_probe.protocol.examination import SAME_DB, Candidate, Examination, Examined
from layerprof_probe.protocol.note_kinds import input_left_out, input_matched, options_ignored
from layerprof_probe.protocol.notes import Note

from ..._analysis.diff.compare import aligned
from ..._analysis.diff.layer_errors import LayerErrors, float_nodes
from ..._analysis.text import comparison_notes as notes
from ..._model.recording import Recording
from ..._runtimes import runtime
from ..._runtimes.base.runtime import Place
from ..runner import Runner
from ..variant import Variant

#: The most examples that are tapped, the most bytes of their tensors on disk, and about the most in memory at once.
MOST_TAPPED, TAPPED_BYTES, PIECE_BYTES = 8, 2**30, 48 * 2**20
#: How many of a stretch's last places are tried, and in how many of the other side's stretches.
TRIED_PLACES, TRIED_STRETCHES = 3, 12

#: Rounding in 16 bits stays above this.
DISTORTED_DB = 40

#: For each row, its stretches of layers that run one after another, each with its places from the last back.
Places = dict[int, list[list[Place]]]


def layer_errors(
    runner: Runner,
    sides: Sequence[Variant],
    recordings: Sequence[Recording],
    example_files: Sequence[Path],
    output_sqnr_db: float | None,
) -> LayerErrors:
    """The recordings are of inference. `output_sqnr_db` is of the worst output, or None if any was not compared."""
    if not example_files or not all(each["steps"].height for each in recordings):
        return LayerErrors()
    layers = aligned(*recordings)
    places = [_places(recordings[side], layers[side], is_reference=not side) for side in range(2)]
    candidates = list(_candidates(*_with_fused_tails(places, layers)))
    quantised = quantised_rows(sides[1], recordings[1], layers[1])
    size = max([1, *(int(frame["output_bytes"].sum()) for frame in layers)])
    tapped = example_files[: min(MOST_TAPPED, math.ceil(TAPPED_BYTES / size))]
    asked = Examination(list(map(str, tapped)), str(runner.new_folder()), pieces=math.ceil(size / PIECE_BYTES))
    b = runner.examine(sides[1], replace(asked, places=list(dict.fromkeys(each.other for each in candidates))))
    if b.tapped_sqnr_db is not None:
        asked = replace(asked, candidates=candidates, output_sqnr_db=output_sqnr_db, effect_rows=list(quantised))
    a = runner.examine(sides[0], asked)

    names = _row_names(layers)
    rows = [replace(each, float_nodes=quantised.get(each.row, [])) for each in a.rows]
    found = LayerErrors(rows, list(_notes((a, b))))
    if _is_distorted(a):
        found.rows.clear()
        found.notes.append(notes.layer_errors_withheld())
    elif not a.rows:
        found.notes.append(notes.no_tensors_paired())
    for letter, examined, own_places in zip("AB", (a, b), places, strict=True):
        if not_finite := [each.row for each in a.rows if letter in each.not_finite]:
            found.first_not_finite[letter] = names[not_finite[0]]
        if examined.first_unsteady:
            found.first_unsteady[letter] = names[_row_of(examined.first_unsteady, own_places)]
    return found


def _is_distorted(reference: Examined) -> bool:
    """A quantised reference is tapped without its integer kernels, and its layers then give other values."""
    tapped_db, is_steady = reference.tapped_sqnr_db, (reference.repeat_sqnr_db or 0) >= SAME_DB
    return is_steady and tapped_db is not None and tapped_db < DISTORTED_DB


def quantised_rows(side: Variant, recording: Recording, layers: pl.DataFrame) -> dict[int, list[str]]:
    of_file = runtime(recording.manifest.runtime).quantised_nodes
    return float_nodes(recording, layers, of_file(Path(side.model)) if isinstance(side.model, str) else {})


def _with_fused_tails(places: Sequence[Places], layers: Sequence[pl.DataFrame]) -> list[Places]:
    """An activation or a bias that only one side has may be inside the other's layer, as a ReLU is once quantised.

    So its result is tried as that of the layer before it too.
    """
    found = []
    for own, others, frame in zip(places, reversed(places), layers, strict=True):
        extended = dict(own)
        ordered = frame.filter(pl.col("row").is_in(list(own)), pl.col("category") != "conversion")
        for (before, _), (row, category) in itertools.pairwise(ordered.select("row", "category").rows()):
            if category in ("activation", "elementwise") and row not in others and before in others:
                *earlier, last = own[before]
                tails = [Place(tail.name, head.is_result) for head, tail in zip(last[:1], own[row][-1], strict=False)]
                extended[before] = [*earlier, last + tails]
        found.append(extended)
    return found


def _row_of(name: str, places: Places) -> int:
    return next(row for row, own in places.items() if any(place.name == name for place in itertools.chain(*own)))


def _places(recording: Recording, layers: pl.DataFrame, is_reference: bool) -> Places:
    """A layer that only moves values may give several results, so it is never sure which one it shows."""
    of_layers = runtime(recording.manifest.runtime).places
    listed = of_layers(recording, layers, is_reference) if of_layers else [[]] * layers.height
    facts = zip(layers["row"], layers["category"], layers["inserted"], listed, strict=True)
    found: Places = defaultdict(list)
    for row, members in itertools.groupby((each for each in facts if not each[2]), lambda each: each[0]):
        last_first = list(members)[::-1]
        places = [
            Place(each.name, each.is_result and not number and category != "movement")
            for number, (_, category, _, own) in enumerate(last_first)
            for each in own
        ]
        found[row].append(places[:TRIED_PLACES])
    return found


def _candidates(a: Places, b: Places) -> Iterator[Candidate]:
    known = {place.name for stretches in a.values() for places in stretches for place in places}
    for row, stretches in b.items():
        if row not in a:
            # A module that does another kind of work on each side is in two rows.
            yield from (
                Candidate(row, 0, each.name, each.name, True) for each in stretches[-1][:1] if each.name in known
            )
            continue
        for number, ours in enumerate(a[row]):
            is_last = number == len(a[row]) - 1
            for their_number, theirs in list(enumerate(stretches))[-TRIED_STRETCHES:]:
                are_last = is_last and their_number == len(stretches) - 1
                for one, other in itertools.product(ours, theirs):
                    is_same = one is ours[0] and one.name == other.name and len(a[row]) == len(stretches)
                    is_sure = is_same or (are_last and one.is_result and other.is_result)
                    yield Candidate(row, number, one.name, other.name, is_sure)


def _row_names(layers: Sequence[pl.DataFrame]) -> dict[int, str]:
    longest = [frame.sort("weight_us").select("row", "name").rows() for frame in reversed(layers)]
    return dict([*longest[0], *longest[1]])


def _notes(examined: Sequence[Examined]) -> Iterator[Note]:
    for letter, side in zip("AB", examined, strict=True):
        for note in side.notes:
            # The timed runs have already said which options were ignored.
            if (note.warning and not note.is_a(options_ignored)) or note.is_a(input_matched, input_left_out):
                yield replace(note, text=f"{letter}: {note.text}")
        is_steady = (side.repeat_sqnr_db or 0) >= SAME_DB
        if is_steady and side.tapped_sqnr_db is not None and side.tapped_sqnr_db < SAME_DB:
            yield notes.tapping_changed_outputs(letter, side.tapped_sqnr_db)
