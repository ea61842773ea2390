"""How many inputs to give one task: enough to fill chunks, and few enough to share the work out."""

import time

_TASK_BYTES, _MOST_INPUTS = 32 << 20, 1 << 20
_LEAST_SECONDS, _USUAL_SECONDS, _MOST_SECONDS = 0.1, 2, 60
_SHARE_OF_RUN = 1 / 20  # The longer a run has been, the longer a task may be.
_GROWTH = 32


class Pace:
    """Starts from one input, and learns from the tasks that have finished."""

    def __init__(self, workers: int) -> None:
        self._workers, self._began = max(1, workers), time.monotonic()
        self._inputs = self._seconds = self._nbytes = 0.0

    def note(self, inputs: int, seconds: float, nbytes: int) -> None:
        """Of a finished task: how long its worker took, and how many bytes it made."""
        self._inputs = self._inputs / 2 + inputs
        self._seconds = self._seconds / 2 + seconds
        self._nbytes = self._nbytes / 2 + nbytes

    def count(self, remaining: int | None = None) -> int:
        """Towards the end tasks get shorter, so that the workers finish together."""
        rate = self._inputs / max(self._seconds, 1e-6)
        so_far = time.monotonic() - self._began
        seconds = min(max(_USUAL_SECONDS, so_far * _SHARE_OF_RUN), _MOST_SECONDS)
        limits = [
            rate * seconds,
            _TASK_BYTES * self._inputs / max(self._nbytes, 1),
            _GROWTH * self._inputs,
            _MOST_INPUTS,
        ]
        if remaining is not None:
            limits.append(max(remaining / (2 * self._workers), rate * _LEAST_SECONDS))
        return max(1, int(min(limits)))
