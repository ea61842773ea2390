"""Joins the stages of a running loader, and bounds how far each may get ahead."""

import os
import queue
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future
from functools import partial
from time import perf_counter

from tsf.loader.batch import SAMPLES_A_TASK, PendingBatch
from tsf.loader.cache import CacheClient
from tsf.loader.fetcher import Fetcher
from tsf.loader.finisher import Finished, Finisher
from tsf.loader.host import usable_cores
from tsf.loader.meter import Meter
from tsf.loader.order import Order
from tsf.loader.planner import Planner, Progress, Step
from tsf.loader.pool import Pool
from tsf.loader.recipe import Recipe
from tsf.loader.recycler import Recycler

_WINDOWS_HELD = 2
_BATCHES_AHEAD = 8
_STOP_SECONDS = 5  # A thread that is stuck in a request ends by itself when that times out.


class Pipeline:
    """Gives the batches from `progress` on. Only one thread may call `next`."""

    def __init__(
        self, recipe: Recipe, order: Order, seed: int, progress: Progress, meter: Meter
    ) -> None:
        self.order, self.progress = order, progress
        self._recipe, self._meter, self._pid = recipe, meter, os.getpid()
        options, budget, cores = recipe.options, recipe.budget, usable_cores()
        cache = CacheClient(options.cache, order.identity, meter) if options.cache else None
        self._finisher = Finisher(recipe, meter)  # It may fork, so it comes before any thread.

        self._fetcher = Fetcher(recipe.feed.remote, budget.request_bytes, cache, meter)
        self._recycler = Recycler()
        self._decoding = Pool("decode", cores)
        workers = options.num_workers if options.runs_user_code else 0
        self._finishing = Pool("finish", workers or min(cores, 4))
        self._planning = Pool("plan", 1)
        self._in_background = self._finisher.in_background
        self._depth = 0
        if self._in_background or recipe.decodes_in_threads:
            to_fill_threads = 2 * cores * SAMPLES_A_TASK // max(options.batch_size, SAMPLES_A_TASK)
            wanted = max(_BATCHES_AHEAD, to_fill_threads, 2 * workers)
            self._depth = budget.batches_ahead(recipe.batch_bytes, wanted)

        self._closed = self._between_epochs = False
        self._room = threading.Semaphore(_WINDOWS_HELD)
        self._windows: queue.SimpleQueue[Iterator[Step]] = queue.SimpleQueue()
        self._steps: Iterator[Step] = iter(())
        self._pending: deque[tuple[PendingBatch, Future[Finished] | None]] = deque()
        self._failure: BaseException | None = None
        planner = Planner(recipe, order, seed, self._fetcher)
        self._planning.submit(partial(self._plan, planner.windows(progress)))

    @property
    def running(self) -> bool:
        """A forked copy is not: it has none of the threads."""
        return not self._closed and os.getpid() == self._pid

    @property
    def reusable(self) -> bool:
        """Whether it can go on with another epoch."""
        return self.running and not self._finisher.is_stale

    def next(self) -> Finished:
        try:
            if self.running:
                return self._next()
        except Exception:
            if self.running:  # Or else it is only what being closed by another thread looks like.
                raise
        raise RuntimeError("The loader was closed, failed or forked in the middle of this epoch.")

    def _next(self) -> Finished:
        """Waits for each stage in turn, which shows the one that is to blame."""
        meter, now = self._meter, perf_counter()
        if self._between_epochs:
            self._between_epochs = False
            self._room.release()
        if not self._pending:
            self._start_batch(wait=True)
        self._top_up()
        pending, finishing = self._pending.popleft()
        step = pending.step
        now = meter.time("plan", "caller_waited", now)
        step.window.wait(step.rows)
        now = meter.time("fetch", "caller_waited", now)
        if pending.tasks:
            for task in pending.tasks:
                task.result()
            now = meter.time("decode", "caller_waited", now)
        finished = finishing.result() if finishing else self._finisher.finish(pending)
        self._finisher.hand_over(finished)
        meter.time(finished.slowest, "caller_waited", now)
        self.progress = step.after
        # There may be no next epoch, so no more is fetched for it until it starts.
        self._between_epochs = step.after.consumed == 0
        if step.ends_window and not self._between_epochs:
            del pending, step  # The window's memory goes before the next may come.
            self._room.release()
        self._top_up()
        return finished

    def close(self) -> None:
        if not self.running:
            return
        self._closed = True
        computing, reading = [self._decoding, self._finishing], [self._planning]
        reading += self._fetcher.pools
        for pool in computing + reading:
            pool.stop()
        self._fail(CancelledError())
        self._room.release()
        self._fetcher.stop()
        self._finisher.stop()
        deadline = time.monotonic() + _STOP_SECONDS
        # An exit need not wait for a request, but would crash a thread that is inside a decoder.
        for pool in computing + reading if threading.main_thread().is_alive() else computing:
            pool.join(deadline)
        self._pending.clear()
        self._recycler.clear()
        self._steps, self._windows = iter(()), queue.SimpleQueue()

    def _plan(self, windows: Iterator[Iterator[Step]]) -> None:
        try:
            while True:
                now = perf_counter()
                self._room.acquire()
                now = self._meter.time("plan", "waiting", now)
                if self._closed:
                    return
                self._windows.put(next(windows))
                self._meter.time("plan", "working", now)
        except StopIteration:
            return
        except Exception as error:  # noqa: BLE001 - raised once the batches before it are out
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        self._failure = error
        self._windows.put(iter(()))  # Wakes a caller that waits for a window.

    def _top_up(self) -> None:
        while len(self._pending) < self._depth and self._start_batch(wait=False):
            pass

    def _start_batch(self, *, wait: bool) -> bool:
        while (step := next(self._steps, None)) is None:
            if self._windows.empty():
                if not wait:
                    return False
                if self._failure is not None:
                    raise self._failure
            self._steps = self._windows.get()
        pending = PendingBatch(self._recipe, step, self._meter, self._decoding, self._recycler)
        finishing = None
        if self._in_background:
            finishing = self._finishing.submit(partial(self._finisher.finish, pending))
        self._pending.append((pending, finishing))
        if step.ends_window:
            self._steps = iter(())
        return True
