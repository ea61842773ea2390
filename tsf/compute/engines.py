"""Where tasks run: on the caller's thread, in worker processes, or on Ray."""

import queue
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Integral
from typing import Any, Protocol

import numpy as np

from tsf.errors import SchemaError
from tsf.processes.failures import WorkerLost
from tsf.processes.worker import Worker

Task = Callable[[Any], Any]
SetUp = Callable[[], Task]
"""Is called once in each worker, before its first task."""

_LOCAL_TRIES = 2


class Workers(Protocol):
    count: int

    def submit(self, given: Any) -> Callable[[], Any]:
        """Starts a task, which may run more than once. The call that it returns waits for it.

        That gives the result or raises the task's error; or `WorkerLost`, if it kept dying.
        """

    def close(self) -> None:
        """Gives up whatever has not finished."""


@dataclass(frozen=True)
class Engine:
    name: str = "local"
    num_workers: int = 0
    """0 is the caller's thread or, on Ray, as many as the cluster has room for."""
    ray_options: Mapping[str, Any] | None = None
    """For each of Ray's tasks, such as `num_gpus`."""

    def __post_init__(self) -> None:
        if self.name not in ("local", "ray"):
            raise SchemaError(f"engine is 'local' or 'ray', not {self.name!r}.")
        if not isinstance(self.num_workers, Integral) or self.num_workers < 0:
            raise SchemaError(f"num_workers is a count, not {self.num_workers!r}.")
        if self.ray_options and self.name != "ray":
            raise SchemaError("ray_options are for engine='ray'.")

    @property
    def is_inline(self) -> bool:
        return self.name == "local" and not self.num_workers

    @contextmanager
    def started(self, set_up: SetUp) -> Iterator[Workers]:
        workers: Workers
        if self.name == "ray":
            from tsf.compute.engines_ray import RayWorkers

            workers = RayWorkers(LazyTask(set_up), int(self.num_workers), self.ray_options or {})
        elif self.is_inline:
            workers = _Inline(LazyTask(set_up))
        else:
            workers = _Processes(LazyTask(partial(_with_own_draws, set_up)), int(self.num_workers))
        with closing(workers):
            yield workers


class LazyTask:
    """Sets up when it is first called, so that an error in doing so reaches the caller."""

    def __init__(self, set_up: SetUp) -> None:
        self._set_up = set_up

    @cached_property
    def _task(self) -> Task:
        return self._set_up()

    def __call__(self, given: Any, tell_step: object = None) -> Any:
        return self._task(given)


def _with_own_draws(set_up: SetUp) -> Task:
    """Forked workers would otherwise all draw the same random numbers."""
    np.random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    return set_up()


class _Inline:
    count = 0

    def __init__(self, task: LazyTask) -> None:
        self._task = task

    def submit(self, given: Any) -> Callable[[], Any]:
        return partial(self._task, given)

    def close(self) -> None:
        pass


class _Processes:
    """A thread waits on each process, and starts another in place of one that is lost."""

    def __init__(self, task: LazyTask, count: int) -> None:
        self.count, self._task = count, task
        self._threads = ThreadPoolExecutor(count, "tsf-engine")
        self._idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        self._all: set[Worker] = set()
        self._lock, self._is_closed = threading.Lock(), False
        try:
            for _ in range(count):
                self._idle.put(self._start())
        except BaseException:
            self.close()
            raise

    def submit(self, given: Any) -> Callable[[], Any]:
        return self._threads.submit(self._run, given).result

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        for worker in self._all:
            worker.stop()
        self._threads.shutdown(cancel_futures=True)

    def _run(self, given: Any) -> Any:
        for _ in range(_LOCAL_TRIES - 1):
            with suppress(WorkerLost):
                return self._try(given)
        return self._try(given)

    def _try(self, given: Any) -> Any:
        worker = self._idle.get()
        try:
            return worker.ask(given)
        except WorkerLost:
            worker = self._start(in_place_of=worker)
            raise
        finally:
            self._idle.put(worker)

    def _start(self, in_place_of: Worker | None = None) -> Worker:
        with self._lock:
            if self._is_closed:
                raise CancelledError
            if in_place_of is not None:
                in_place_of.stop()
                self._all.discard(in_place_of)
            self._all.add(worker := Worker(self._task, imports_main=False))
            return worker
