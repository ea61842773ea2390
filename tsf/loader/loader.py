"""The loader that users hold: its place in the run, and the pipeline that serves it."""

import operator
import weakref
from collections.abc import Iterator, Mapping, Sized
from time import perf_counter
from typing import Any, Self

from tsf.interrupts import ctrl_c_kept
from tsf.loader import samplers
from tsf.loader.meter import Meter
from tsf.loader.order import Layout, Order, OrderOfEpoch, Traversal
from tsf.loader.pipeline import Pipeline
from tsf.loader.planner import Progress
from tsf.loader.recipe import Recipe
from tsf.loader.state import StateError, parse_state, state_of


class Loader:
    """Made by `pytorch` and `batches`, of the rows as they were then. An iteration is an epoch.

    Yielding an epoch's last batch moves on to the next epoch, whose first batches are by then
    on their way.
    """

    batch_sampler = None  # Lightning looks for it wherever it finds a `sampler`.

    def __init__(self, recipe: Recipe, /) -> None:
        self._recipe = recipe
        self._meter = Meter()
        self._meter.skipped(recipe.feed.left_out)
        self._layout = recipe.layout()
        self._order_of = self._bind(self._layout)
        self._order: Order | None = None  # Of the epoch that was last started or loaded.
        self._progress = Progress(0, 0)
        self._resuming = False
        self._moves = 0  # Counts the calls that put it somewhere else in the run.
        self._spare: Pipeline | None = None
        self._pipelines: set[Pipeline] = set()
        weakref.finalize(self, _close_all, self._pipelines)
        len(self)  # Raises for a sampler that does not fit.

    def __reduce__(self) -> tuple[Any, ...]:
        recipe = self._recipe
        return _copy, (recipe.feed, recipe.options, recipe.as_torch, self.state_dict())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __len__(self) -> int:
        """The steps in a whole epoch, which are the same on every rank."""
        sampler = self._recipe.options.sampler  # It may yet be changed, so it is not drawn.
        length = len(sampler) if isinstance(sampler, Sized) else self._order_of(self.epoch).length
        return self._recipe.steps(length).remaining(0)

    def __iter__(self) -> Iterator[Any]:
        """Starts the current epoch over, unless a state was just loaded."""
        return _Epoch(self)

    @property
    def sampler(self) -> Any:
        """The `sampler` option, except that its `set_epoch` is the loader's, as Lightning needs."""
        return _SamplerProxy(self)

    @property
    def epoch(self) -> int:
        """The one that is under way, or that the next iteration gives."""
        return self._progress.epoch

    def set_epoch(self, epoch: int) -> None:
        """Makes `epoch` the one that the next iteration gives. A state loaded for it is kept."""
        if operator.index(epoch) < 0:
            raise ValueError(f"There is no epoch {epoch}.")
        if epoch != self.epoch:
            self._move_to(Progress(int(epoch), 0))

    def state_dict(self) -> dict[str, Any]:
        """What has been yielded so far, as plain JSON data that is the same on all ranks."""
        sampler = self._order.identity if self._order and self._progress.consumed else ""
        return state_of(self._recipe.feed, self._layout, self._progress, sampler)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration go on from there, with any number of ranks or workers."""
        layout, progress, sampler = parse_state(state, self._recipe.feed)
        if layout.shuffle != self._layout.shuffle:
            raise StateError(
                f"The state is for shuffle={layout.shuffle!r}, not {self._layout.shuffle!r}."
            )
        order_of = self._order_of if layout == self._layout else self._bind(layout)
        order = order_of(progress.epoch) if progress.consumed else None
        if order is not None:
            _check_fit(order, sampler, progress.consumed)
        self._drop_spare()
        self._layout, self._order_of, self._order = layout, order_of, order
        self._move_to(progress)

    def stats(self) -> dict[str, Any]:
        """Counts and times so far, the rows that were skipped, and what limits the rate."""
        return self._meter.report()

    def close(self) -> None:
        """Stops all threads and workers, and frees the buffers. Iterating starts them again."""
        self._spare = None
        _close_all(self._pipelines)

    def _move_to(self, progress: Progress) -> None:
        self._progress, self._resuming = progress, progress.consumed > 0
        self._moves += 1

    def _start_epoch(self) -> Pipeline | None:
        """None if there is no step to take."""
        if not (self._resuming and self._order):
            self._order, self._progress = self._order_of(self.epoch), Progress(self.epoch, 0)
        if self._recipe.steps(self._order.length).remaining(self._progress.consumed):
            return self._take_pipeline(self._order)
        return None

    def _bind(self, layout: Layout) -> OrderOfEpoch:
        feed, options = self._recipe.feed, self._recipe.options
        if options.sampler is not None:
            return samplers.bind(options.sampler, feed, layout, options.skips)
        order = Traversal(layout, feed.sizes, feed.quotas)
        return lambda epoch: order

    def _take_pipeline(self, order: Order) -> Pipeline:
        spare, wanted = self._spare, (self._progress, order.identity)
        if spare and spare.reusable and (spare.progress, spare.order.identity) == wanted:
            self._spare = None
            return spare
        self._drop_spare()
        with ctrl_c_kept():  # Or its threads and workers could be left with no owner.
            pipeline = Pipeline(self._recipe, order, self._layout.seed, self._progress, self._meter)
            self._pipelines.add(pipeline)
        return pipeline

    def _drop_spare(self) -> None:
        spare, self._spare = self._spare, None
        if spare is not None:
            self._discard(spare)

    def _discard(self, pipeline: Pipeline) -> None:
        pipeline.close()
        self._pipelines.discard(pipeline)


class _Epoch:
    """An iterator over what is left of one epoch. If it is abandoned, its pipeline stops."""

    _pipeline: Pipeline | None = None

    def __init__(self, loader: Loader) -> None:
        self._loader, self._pipeline = loader, loader._start_epoch()
        self._moves, self._yielded = loader._moves, False
        self._last_batch_at = perf_counter()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        loader = self._loader
        if not self._yielded and self._moves != loader._moves:  # It follows until it has begun.
            self.close()
            self._pipeline, self._moves = loader._start_epoch(), loader._moves
        pipeline, first, self._yielded = self._pipeline, not self._yielded, True
        if pipeline is None:
            if first:  # An epoch with no step to take still passes.
                loader.set_epoch(loader.epoch + 1)
            raise StopIteration
        epoch = pipeline.progress.epoch
        try:
            finished = pipeline.next()
        except StopIteration as error:  # From a user's code; it must not pass for the epoch's end.
            loader._discard(pipeline)
            raise RuntimeError("A transform or collate_fn raised StopIteration.") from error
        except BaseException:
            loader._discard(pipeline)
            raise
        now = perf_counter()
        loader._meter.delivered(finished.rows, finished.skipped, now - self._last_batch_at)
        self._last_batch_at = now
        current = self._moves == loader._moves
        if current:
            loader._progress, loader._order = pipeline.progress, pipeline.order
            loader._resuming = False
        if pipeline.progress.epoch != epoch:
            self._pipeline = None
            if current and pipeline.order.knows_next_epoch:
                loader._drop_spare()
                loader._spare = pipeline
            else:
                loader._discard(pipeline)
        return finished.batch

    def close(self) -> None:
        pipeline, self._pipeline = self._pipeline, None
        if pipeline is not None:
            self._loader._discard(pipeline)

    __del__ = close


class _SamplerProxy:
    def __init__(self, loader: Loader) -> None:
        self.__dict__.update(set_epoch=loader.set_epoch, _own=loader._recipe.options.sampler)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__dict__.get("_own"), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._own, name, value)


def _check_fit(order: Order, identity: str, consumed: int) -> None:
    if identity != order.identity:
        raise StateError(
            f"The state is in the middle of an epoch drawn by {identity or 'no sampler'}, but this "
            f"loader draws by {order.identity or 'no sampler'}. Restore the sampler first."
        )
    if consumed >= order.length:
        raise StateError(f"The state is at row {consumed} of {order.length}.")


def _close_all(pipelines: set[Pipeline]) -> None:
    while pipelines:
        pipelines.pop().close()


def _copy(feed: Any, options: Any, as_torch: bool, state: Mapping[str, Any]) -> Loader:
    loader = Loader(Recipe(feed, options, as_torch=as_torch))
    loader.load_state_dict(state)
    return loader
