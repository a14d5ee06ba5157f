"""Gives every trial the same random numbers, even where the script asks for fresh ones."""

from __future__ import annotations

import itertools
import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ..loading.imports import when_imported
from ..script.patching import Function, patched

SEED = 1234


def fix_seeds(cleanup: ExitStack) -> None:
    fresh = itertools.count(SEED + 1)

    def seeded_by_default(original: Function) -> Function:
        def seeded(seed: Any = None, *args: Any, **kwargs: Any) -> Any:
            given = kwargs.pop("a", seed)
            return original(next(fresh) if given is None else given, *args, **kwargs)

        return seeded

    def seed_numpy() -> None:
        module = sys.modules["numpy.random"]
        module.seed(SEED)
        for name in ("seed", "default_rng"):
            cleanup.enter_context(patched(module, name, seeded_by_default))

    random.seed(SEED)
    cleanup.enter_context(patched(random, "seed", seeded_by_default))
    cleanup.enter_context(when_imported("numpy.random", seed_numpy))


@contextmanager
def own_stream(seed: int) -> Iterator[list[bool]]:
    """Python's and NumPy's numbers are put back afterwards. The list then says whether any were drawn."""
    numpy = sys.modules.get("numpy.random")
    before = random.getstate(), numpy and numpy.get_state()
    random.seed(seed)
    if numpy:
        numpy.seed(seed % 2**32)
    seeded = _fingerprint(numpy)
    has_drawn: list[bool] = []
    try:
        yield has_drawn
    finally:
        has_drawn.append(_fingerprint(numpy) != seeded)
        random.setstate(before[0])
        if numpy:
            numpy.set_state(before[1])


def _fingerprint(numpy: Any) -> object:
    return hash(random.getstate()), numpy and (numpy.get_state()[1][0], numpy.get_state()[2])
