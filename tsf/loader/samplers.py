"""Other ways to draw an epoch's rows than to walk through them."""

import operator
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tsf.chunk_encoder.records import Ints, checksum
from tsf.errors import SchemaError
from tsf.htypes.casting import as_array
from tsf.loader.feed import Feed
from tsf.loader.order import Layout, Listed, Order, OrderOfEpoch
from tsf.loader.randomness import key_of, permutation, uniform
from tsf.loader.torch_sampler import bind_torch_sampler

_BUCKET_POOL_STEPS = 512


class Sampler(ABC):
    @abstractmethod
    def _bind(self, feed: Feed, layout: Layout) -> OrderOfEpoch: ...


class Weighted(Sampler):
    """Draws `num_samples` rows an epoch, with replacement, in proportion to their weights.

    Assign new `weights` between epochs, the same on every rank, to change what the next draws.
    """

    def __init__(self, weights: ArrayLike, num_samples: int | None = None) -> None:
        if num_samples is not None and operator.index(num_samples) < 0:
            raise ValueError(f"num_samples cannot be {num_samples}.")
        self._num_samples = num_samples
        self.weights = weights

    @property
    def weights(self) -> NDArray[np.float64]:
        return self._weights

    @weights.setter
    def weights(self, weights: ArrayLike) -> None:
        values = as_array(weights).astype(np.float64)
        if values.ndim != 1 or not np.isfinite(values).all() or (values < 0).any():
            raise ValueError("weights holds a finite number, 0 or more, for each row.")
        if not values.any():
            raise ValueError("At least one weight must be above 0.")
        values.flags.writeable = False
        self._weights = values
        self._cumulative = np.cumsum(values / values.max())
        self._identity = f"weights {checksum(values.data):016x}"

    def _bind(self, feed: Feed, layout: Layout) -> OrderOfEpoch:
        def order(epoch: int) -> Order:
            if len(self._weights) != len(feed):
                raise ValueError(f"There are {len(self._weights)} weights for {len(feed)} rows.")
            length = len(feed) if self._num_samples is None else int(self._num_samples)
            return _Draws(length, f"{length} by {self._identity}", layout.seed, self._cumulative)

        return order


@dataclass
class _Draws(Order):
    length: int
    identity: str
    seed: int
    cumulative: NDArray[np.float64]

    def positions(self, epoch: int, tickets: Ints) -> Ints:
        targets = uniform(key_of(self.seed, "draws", epoch), tickets) * self.cumulative[-1]
        return np.asarray(self.cumulative.searchsorted(targets, "right"))

    def draws(self, positions: Ints) -> NDArray[np.float64]:
        below = np.where(positions > 0, self.cumulative[positions - 1], 0)
        return np.asarray(
            (self.cumulative[positions] - below) * (self.length / self.cumulative[-1])
        )


@dataclass(frozen=True)
class Balanced(Sampler):
    """Draws each value of the tensor `name` equally often, with replacement. `None` is a value."""

    name: str
    num_samples: int | None = None

    def _bind(self, feed: Feed, layout: Layout) -> OrderOfEpoch:
        selection = feed.selection()
        column = selection.snapshot.column(self.name)
        bounds = selection.bounds(column)
        if column.htype.name == "json" or any(length != 1 for length in bounds.axes):
            raise SchemaError("Balanced needs one label a row.").at(tensor=self.name)
        if not len(selection):
            return lambda epoch: Listed(np.empty(0, np.int64))
        if column.htype.plain and not bounds.has_none:
            labels = selection.stack(column).ravel()
            _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
            weights = 1 / counts[classes]
        else:
            values = [v.item() if hasattr(v, "item") else v for v in selection.values(column)]
            tally = Counter(values)
            weights = 1 / np.array([tally[value] for value in values])
        return Weighted(weights, self.num_samples)._bind(feed, layout)


@dataclass(frozen=True)
class Buckets(Sampler):
    """Takes each row once, in shuffled batches whose samples of `name` have like shapes."""

    name: str

    def _bind(self, feed: Feed, layout: Layout) -> OrderOfEpoch:
        selection = feed.selection()
        shapes = selection.shapes(selection.snapshot.column(self.name)).tolist()
        numbers = {shape: number for number, shape in enumerate(dict.fromkeys(shapes))}
        axes = max((len(shape or ()) for shape in numbers), default=0)
        table = np.zeros((len(numbers), max(1, axes)), np.int64)
        for shape, number in numbers.items():
            table[number, : len(shape or ())] = shape or ()
        order = _Bucketed(self.name, table[[numbers[shape] for shape in shapes]], layout)
        return lambda epoch: order


class _Bucketed(Order):
    def __init__(self, name: str, shapes: Ints, layout: Layout) -> None:
        self.length, self.identity = len(shapes), f"buckets of {name!r}"
        self._shapes, self._seed = shapes, layout.seed
        self._step = layout.lanes * layout.lane_batch
        self._latest = -1, np.empty(0, np.int64)

    def positions(self, epoch: int, tickets: Ints) -> Ints:
        latest = self._latest
        if latest[0] != epoch:
            latest = self._latest = epoch, self._arranged(epoch)
        return latest[1][tickets]

    def _arranged(self, epoch: int) -> Ints:
        """Sorts within random pools, so that a row has other companions in each epoch."""
        rows = permutation(key_of(self._seed, "pools", epoch), self.length)
        full = self.length // self._step
        pools = max(1, round(full / _BUCKET_POOL_STEPS))
        cuts = [full * pool // pools * self._step for pool in range(1, pools)]
        steps = [step for pool in np.split(rows, cuts) for step in self._split(pool)]
        shuffled = permutation(key_of(self._seed, "steps", epoch), full).tolist()
        return np.concatenate([*(steps[i] for i in shuffled), *steps[full:]])

    def _split(self, rows: Ints) -> Iterator[Ints]:
        """Halves the rows along the axis that varies most, down to steps. A short one is last."""
        if len(rows) <= self._step:
            yield rows
            return
        shapes = self._shapes[rows]
        widest = ((shapes.max(axis=0) + 1) / (shapes.min(axis=0) + 1)).argmax()
        rows = rows[np.lexsort([*shapes.T, shapes[:, widest]])]
        half = -(-len(rows) // self._step) // 2 * self._step
        yield from self._split(rows[:half])
        yield from self._split(rows[half:])


def bind(sampler: Sampler | Iterable[int], feed: Feed, layout: Layout) -> OrderOfEpoch:
    if isinstance(sampler, Sampler):
        return sampler._bind(feed, layout)
    return bind_torch_sampler(sampler, len(feed), layout.seed)
