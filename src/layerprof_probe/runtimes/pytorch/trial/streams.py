"""Gives every trial the same random numbers, wherever its batches are made."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from ....script.patching import Function, called_when_unpickled, patched
from ....trial.seeds import SEED, own_stream
from .. import private_api


def seed(cleanup: ExitStack) -> None:
    torch.manual_seed(SEED)
    cleanup.enter_context(patched(torch, "seed", lambda original: _fixed_seed))


def force(cleanup: ExitStack, when_batch_draws: Callable[[], None]) -> None:
    cleanup.enter_context(patched(torch.utils.data.DataLoader, "__iter__", _drawing_nothing))
    cleanup.enter_context(patched(torch.utils.data.RandomSampler, "__iter__", _shuffled_by_count()))
    cleanup.enter_context(_batches_seeded(when_batch_draws))


def _fixed_seed() -> int:
    return int(torch.manual_seed(SEED + 1).initial_seed())


def _drawing_nothing(original: Function) -> Function:
    """A loader draws a seed for its workers in each epoch, unless they persist. A spawned worker must seed too."""

    def start(loader: Any) -> Any:
        before, own = torch.get_rng_state(), loader.worker_init_fn
        if loader.num_workers:
            loader.worker_init_fn = _InWorker(own)
        try:
            return original(loader)
        finally:
            loader.worker_init_fn = own
            torch.set_rng_state(before)

    return start


class _InWorker:
    def __init__(self, own: Function | None, seeding: object = None) -> None:
        self._own, self._seeding = own, seeding

    def __call__(self, worker: int) -> None:
        if self._own:
            self._own(worker)

    def __reduce__(self) -> Any:
        return *called_when_unpickled(_start_in_worker, "").__reduce__(), {"_own": self._own}


def _start_in_worker(_: str) -> _InWorker:
    seeding = ExitStack()
    seeding.enter_context(_batches_seeded(lambda: None))
    return _InWorker(None, seeding)


def _shuffled_by_count() -> Callable[[Function], Function]:
    """With workers, a sampler draws its seed at another moment."""
    epochs = itertools.count(SEED)

    def wrap(original: Function) -> Function:
        def shuffled(sampler: Any) -> Iterator[int]:
            if sampler.generator is not None:
                yield from original(sampler)
                return
            twin = object.__new__(type(sampler))
            vars(twin).update(vars(sampler), generator=torch.Generator().manual_seed(next(epochs)))
            yield from original(twin)

        return shuffled

    return wrap


@contextmanager
def _batches_seeded(when_drawn: Callable[[], None]) -> Iterator[None]:
    """Each batch has random numbers of its own, so that it is the same in a worker as in the script's process."""

    def wrap(original: Function) -> Function:
        def fetch(fetcher: Any, indexes: Any) -> Any:
            own, before = zlib.crc32(repr(indexes).encode()), torch.get_rng_state()
            seeded = torch.default_generator.manual_seed(own).get_state()
            try:
                with own_stream(own) as has_drawn:
                    return original(fetcher, indexes)
            finally:
                if any(has_drawn) or not torch.equal(seeded, torch.get_rng_state()):
                    when_drawn()
                torch.set_rng_state(before)

        return fetch

    with patched(private_api.fetchers()[0], "fetch", wrap):
        yield
