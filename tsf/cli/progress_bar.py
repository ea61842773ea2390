"""A bar on the terminal, for work that takes long enough to need one."""

import shutil
import time
from typing import Self, TextIO

from tsf.dataset.summary import printable

_QUIET_SECONDS, _SECONDS_BETWEEN = 0.5, 0.1
_BAR_WIDTH = 24
_CLEAR_LINE = "\r\x1b[K"


class ProgressBar:
    def __init__(self, stream: TextIO) -> None:
        self._stream, self._is_drawn = stream, False
        self._next_at = time.monotonic() + _QUIET_SECONDS

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._draw("")

    def show(self, doing: str, done: int, total: int) -> None:
        if done >= total:
            self._draw("")
        elif time.monotonic() >= self._next_at and self._stream.isatty():
            self._next_at = time.monotonic() + _SECONDS_BETWEEN
            bar = "#" * (_BAR_WIDTH * done // total)
            self._draw(f"{printable(doing)} [{bar:<{_BAR_WIDTH}}] {done:,}/{total:,}")

    def _draw(self, line: str) -> None:
        if line or self._is_drawn:
            self._stream.write(_CLEAR_LINE + line[: shutil.get_terminal_size().columns - 1])
            self._stream.flush()
        self._is_drawn = bool(line)
