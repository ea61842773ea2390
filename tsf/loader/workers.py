"""Processes that run users' Python code, so that it does not hold this process's GIL."""

import queue
from typing import Any

from tsf.loader.transform import Job, UserCode
from tsf.processes.failures import WorkerLost
from tsf.processes.worker import Worker


class Workers:
    def __init__(self, code: UserCode, count: int) -> None:
        self.fingerprint = code.fingerprint()
        self._all: list[_Worker] = []
        self._idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
        try:
            for _ in range(count):
                self._all.append(_Worker(code))
                self._idle.put(self._all[-1])
        except BaseException:
            self.stop()
            raise

    def run(self, job: Job) -> Any:
        worker = self._idle.get()
        try:
            return worker.run(job)
        finally:
            self._idle.put(worker)

    def stop(self) -> None:
        for worker in self._all:
            worker.stop()


class _Worker(Worker):
    def __init__(self, code: UserCode) -> None:
        super().__init__(code.run, imports_main=True)
        self._obituary = ""

    def run(self, job: Job) -> Any:
        if self._obituary:  # This job may be an earlier one than that which it died on.
            raise RuntimeError(self._obituary)
        try:
            return self.ask(job)
        except WorkerLost as how:
            self._obituary = self._death(job, how)
            raise RuntimeError(self._obituary) from None

    def _death(self, job: Job, how: WorkerLost) -> str:
        number = self.step
        origins = (
            job.origins[number : number + 1] if 0 <= number < len(job.origins) else job.origins
        )
        rows = ", ".join(str(origin.row) for origin in origins)
        return (
            f"A loader worker {how} while on row {rows} of {origins[0].dataset!r}. "
            "With num_workers=0 the same code runs in this process, where it can be debugged."
        )
