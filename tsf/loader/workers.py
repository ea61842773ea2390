"""Processes that run users' Python code, so that it does not hold this process's GIL."""

import contextlib
import multiprocessing
import multiprocessing.connection
import os
import pickle
import queue
import signal
import socket
import sys
import threading
import time
import traceback
from typing import Any

import cloudpickle

from tsf.loader import channel
from tsf.loader.transform import Job, UserCode


class Workers:
    """Started as torch starts its own, by multiprocessing's default method."""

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


class _Worker:
    def __init__(self, code: UserCode) -> None:
        method = multiprocessing.get_start_method(allow_none=True)
        context: Any = multiprocessing.get_context(
            method or multiprocessing.get_all_start_methods()[0]
        )
        forks = context.get_start_method() == "fork"
        self._row = context.RawValue("q", -1)  # Tells which row a worker died on.
        self._obituary = ""
        self._channel, theirs = socket.socketpair()
        self._channel.settimeout(None)
        # A fresh interpreter needs lambdas and notebooks' functions sent by value.
        arguments = code if forks else cloudpickle.dumps(code), "torch" in sys.modules
        self._process = context.Process(
            target=_serve, args=(theirs, self._row, *arguments), name="tsf-worker", daemon=True
        )
        with theirs:
            self._process.start()

    def run(self, job: Job) -> Any:
        if self._obituary:  # This job may be an earlier one than that which it died on.
            raise RuntimeError(self._obituary)
        try:
            channel.send(self._channel, channel.pack(job))
            # The worker's own children may keep the socket open after its death.
            ready = multiprocessing.connection.wait([self._channel, self._process.sentinel])
            if self._channel not in ready:
                raise EOFError
            failed, result = channel.receive(self._channel)
        except (EOFError, OSError):
            self._obituary = self._death(job)
            raise RuntimeError(self._obituary) from None
        if failed:
            raise result
        return result

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        with contextlib.suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)
        self._channel.close()

    def _death(self, job: Job) -> str:
        self._process.join(1)
        code, number = self._process.exitcode, self._row.value
        how = f"was killed by signal {-code}" if code and code < 0 else f"exited with code {code}"
        origins = (
            job.origins[number : number + 1] if 0 <= number < len(job.origins) else job.origins
        )
        rows = ", ".join(str(origin.row) for origin in origins)
        return (
            f"A loader worker {how} while on row {rows} of {origins[0].dataset!r}. "
            "With num_workers=0 the same code runs in this process, where it can be debugged."
        )


def _serve(ours: socket.socket, row: Any, code: UserCode | bytes, uses_torch: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which stops us.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    ours.settimeout(None)
    threading.Thread(target=_die_with, args=(os.getppid(),), daemon=True).start()
    if uses_torch:
        import torch

        torch.set_num_threads(1)
    user_code: UserCode = pickle.loads(code) if isinstance(code, bytes) else code
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            job = channel.receive(ours)
            try:
                result = user_code.run(job, lambda number: setattr(row, "value", number))
                reply = channel.pack((False, result))
            except Exception as error:  # noqa: BLE001 - the parent raises it
                reply = channel.pack((True, _portable(error)))
            channel.send(ours, reply)


def _die_with(parent: int) -> None:
    """A forked worker holds both ends of its socket, so it would never see that close."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def _portable(error: Exception) -> Exception:
    """The error with its traceback as a note, or a stand-in if it does not survive a pickle."""
    trace = "".join(traceback.format_exception(error))
    try:
        copy: Exception = pickle.loads(cloudpickle.dumps(error))
    except Exception:  # noqa: BLE001 - a user's error class can fail in any way
        copy = RuntimeError("".join(traceback.format_exception_only(error)).strip())
    copy.add_note(f"In a loader worker:\n{trace}")
    return copy
