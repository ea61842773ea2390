"""A process that answers one request at a time, and ends when its parent does."""

import contextlib
import multiprocessing
import multiprocessing.connection
import os
import pickle
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from typing import Any

import cloudpickle

from tsf.processes import channel
from tsf.processes.failures import WorkerLost, portable

Answer = Callable[[Any, Callable[[int], None]], Any]
"""Takes a request, and a call by which it may say what step of it is being done."""

_starting = threading.Lock()


class Worker:
    """Started as torch starts its own, by multiprocessing's default method."""

    def __init__(self, answer: Answer, *, imports_main: bool) -> None:
        """Unless it `imports_main`, a script needs no `if __name__ == "__main__"`."""
        method = multiprocessing.get_start_method(allow_none=True)
        context: Any = multiprocessing.get_context(
            method or multiprocessing.get_all_start_methods()[0]
        )
        forks = context.get_start_method() == "fork"
        self._step = context.RawValue("q", -1)
        self._channel, theirs = socket.socketpair()
        self._channel.settimeout(None)
        # A fresh interpreter needs lambdas and notebooks' functions sent by value.
        arguments = answer if forks else cloudpickle.dumps(answer), "torch" in sys.modules
        self._process = context.Process(
            target=_serve, args=(theirs, self._step, *arguments), name="tsf-worker", daemon=True
        )
        with theirs, contextlib.nullcontext() if forks or imports_main else _main_hidden():
            self._process.start()

    @property
    def step(self) -> int:
        """The last that it told of, even once it is lost."""
        return int(self._step.value)

    def ask(self, request: object) -> Any:
        """Raises what the answer raised, or `WorkerLost`."""
        try:
            channel.send(self._channel, channel.pack(request))
            # The worker's own children may keep the socket open after its death.
            ready = multiprocessing.connection.wait([self._channel, self._process.sentinel])
            if self._channel not in ready:
                raise EOFError
            failed, result = channel.receive(self._channel)
        except (EOFError, OSError):
            self._process.join(1)
            code = self._process.exitcode
            killed = code and code < 0
            how = f"was killed by signal {-code}" if killed else f"exited with code {code}"
            raise WorkerLost(how) from None
        if failed:
            raise result
        return result

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        with contextlib.suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)
        self._channel.close()


@contextlib.contextmanager
def _main_hidden() -> Iterator[None]:
    """multiprocessing has a fresh interpreter run whatever file `__main__` names."""
    with _starting:
        main, nameless = sys.modules["__main__"], ModuleType("__main__")
        vars(nameless).update(vars(main), __spec__=None, __file__=None)
        sys.modules["__main__"] = nameless
        try:
            yield
        finally:
            sys.modules["__main__"] = main


def _serve(ours: socket.socket, step: Any, given: Answer | bytes, uses_torch: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which stops us.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    ours.settimeout(None)
    threading.Thread(target=_die_with, args=(os.getppid(),), daemon=True).start()
    if uses_torch:
        import torch

        torch.set_num_threads(1)
    answer: Answer = pickle.loads(given) if isinstance(given, bytes) else given
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            request = channel.receive(ours)
            try:
                reply = channel.pack((False, answer(request, partial(setattr, step, "value"))))
            except Exception as error:  # noqa: BLE001 - the parent raises it
                reply = channel.pack((True, portable(error)))
            except SystemExit as end:  # A fork must not run the exit handlers of its parent.
                os._exit(end.code if isinstance(end.code, int) else 1)
            with contextlib.suppress(OSError, ValueError, AttributeError):
                sys.stdout.flush()  # A worker is stopped by a kill, which would lose its prints.
            channel.send(ours, reply)


def _die_with(parent: int) -> None:
    """A forked worker holds both ends of its socket, so it would never see that close."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)
