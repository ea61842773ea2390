"""Where tasks run: on the caller's thread, in worker processes, or on Ray."""

import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Integral
from typing import Any, Protocol

import numpy as np

from tsf.errors import SchemaError
from tsf.processes.failures import WorkerLost
from tsf.processes.workers import Answer, Workers

SetUp = Callable[[], Answer]
"""Is called once in each worker, before its first task."""


class Runner(Protocol):
    count: int

    def submit(self, task: Any) -> Callable[[], Any]:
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
    def started(self, set_up: SetUp) -> Iterator[Runner]:
        runner: Runner
        if self.name == "ray":
            from tsf.compute.engines_ray import RayRunner

            runner = RayRunner(_Lazy(set_up), int(self.num_workers), self.ray_options or {})
        elif self.is_inline:
            runner = _Inline(_Lazy(set_up))
        else:
            runner = _Processes(_Lazy(partial(_with_own_draws, set_up)), int(self.num_workers))
        with closing(runner):
            yield runner


@dataclass
class _Lazy:
    """Sets up when it is first called, so that an error in doing so reaches the caller."""

    set_up: SetUp

    @cached_property
    def _answer(self) -> Answer:
        return self.set_up()

    def __call__(self, task: Any) -> Any:
        return self._answer(task)


def _with_own_draws(set_up: SetUp) -> Answer:
    """Forked workers would otherwise all draw the same random numbers."""
    np.random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    return set_up()


@dataclass
class _Inline:
    answer: Answer
    count: int = 0

    def submit(self, task: Any) -> Callable[[], Any]:
        return partial(self.answer, task)

    def close(self) -> None:
        pass


class _Processes:
    """A thread waits on each process."""

    def __init__(self, answer: Answer, count: int) -> None:
        self.count = count
        self._workers = Workers(answer, count, imports_main=False, replaces=True)
        self._threads = ThreadPoolExecutor(count, "tsf-engine")

    def submit(self, task: Any) -> Callable[[], Any]:
        return self._threads.submit(self._run, task).result

    def close(self) -> None:
        self._workers.stop()
        self._threads.shutdown(cancel_futures=True)

    def _run(self, task: Any) -> Any:
        with suppress(WorkerLost):  # Once is no proof that the task is to blame.
            return self._workers.ask(task)
        return self._workers.ask(task)
