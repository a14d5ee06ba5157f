"""Lines up two sequences."""

from collections.abc import Hashable, Sequence

from rapidfuzz.distance import Indel, Levenshtein

#: The longest common subsequence takes a bit for each pair. Past this, a method in linear memory is used.
MOST_PAIRS = 2 * 10**9


def common(first: Sequence[Hashable], second: Sequence[Hashable]) -> list[tuple[int, int]]:
    """The places of equal items, as many as can be paired in order."""
    numbers: dict[Hashable, int] = {}
    one, other = ([numbers.setdefault(item, len(numbers)) for item in side] for side in (first, second))
    method = Indel if len(one) * len(other) <= MOST_PAIRS else Levenshtein
    blocks = method.opcodes(one, other).as_matching_blocks()
    return [(block.a + offset, block.b + offset) for block in blocks for offset in range(block.size)]
