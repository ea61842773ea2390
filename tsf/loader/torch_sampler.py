"""Draws an epoch from a torch sampler, or any iterable of positions, the same each time."""

import operator
from collections.abc import Iterable, Iterator, Sequence, Sized
from functools import lru_cache
from typing import Any

import numpy as np

from tsf.chunk_encoder.records import Ints
from tsf.loader.order import Listed, Order, OrderOfEpoch
from tsf.loader.randomness import key_of
from tsf.loader.seeding import own_random_states, seed_all

_NO_MASK = "A sampler gives positions. For a mask, take the view ds[mask]."


def bind_torch_sampler(sampler: Iterable[int], rows: int, seed: int) -> OrderOfEpoch:
    if getattr(sampler, "num_replicas", 1) > 1:
        raise ValueError("The loader deals rows to ranks itself. Leave DistributedSampler out.")
    if isinstance(sampler, Iterator) and not isinstance(sampler, Sized):
        raise ValueError("A sampler must be able to give its rows again in each epoch.")
    if "bool" in str(getattr(sampler, "dtype", "")):
        raise TypeError(_NO_MASK)
    order = _Drawer(sampler, rows, seed).order
    # One with no length is drawn to learn that, and must not be drawn again to be streamed.
    return order if isinstance(sampler, Sized) else lru_cache(maxsize=1)(order)


class _Drawer:
    """A sampler that keeps a state of its own is taken through any epochs that it has missed."""

    def __init__(self, sampler: Iterable[int], rows: int, seed: int) -> None:
        self._sampler, self._rows, self._seed = sampler, rows, seed
        generator: Any = getattr(sampler, "generator", None)
        self._generator = generator if hasattr(generator, "get_state") else None
        self._found = self._generator and self._generator.get_state()
        self._starting_states = {0: self._found}
        self._epochs_drawn = 0

    def order(self, epoch: int) -> Order:
        if self._generator is not None:
            positions = self._draw_with_generator(epoch)
        else:
            told = hasattr(self._sampler, "set_epoch")
            if not told and not isinstance(self._sampler, Sequence | np.ndarray):
                for missed in range(self._epochs_drawn, epoch):
                    self._draw(missed)
            positions = self._draw(epoch)
        if len(positions) and not 0 <= positions.min() <= positions.max() < self._rows:
            raise IndexError(f"The sampler drew a position outside the {self._rows} rows.")
        return Listed(positions)

    def _draw_with_generator(self, epoch: int) -> Ints:
        """Leaves the generator as it was found, so that a copy of the loader draws the same."""
        generator: Any = self._generator
        found = generator.get_state()
        if not found.equal(self._found):  # The user has seeded it anew.
            self._found, self._starting_states[epoch] = found, found
        try:
            for drawn in range(max(e for e in self._starting_states if e <= epoch), epoch + 1):
                generator.set_state(self._starting_states[drawn])
                positions = self._draw(drawn)
                self._starting_states[drawn + 1] = generator.get_state()
        finally:
            generator.set_state(found)
        return positions

    def _draw(self, epoch: int) -> Ints:
        if hasattr(self._sampler, "set_epoch"):
            self._sampler.set_epoch(epoch)
        self._epochs_drawn = max(self._epochs_drawn, epoch + 1)
        with own_random_states():
            seed_all(key_of(self._seed, "sampler", epoch))
            return np.fromiter(map(_position, self._sampler), np.int64)


def _position(drawn: Any) -> int:
    if isinstance(drawn, bool):
        raise TypeError(_NO_MASK)
    return operator.index(drawn)
