"""The errors that every store raises, worded once."""

from tsf.errors import CorruptionError, NotFoundError


def absent(url: str, key: str) -> NotFoundError:
    return NotFoundError(f"{url}/{key} does not exist")


def too_short(url: str, key: str, stop: int) -> CorruptionError:
    return CorruptionError(f"{url}/{key} is cut short: it should hold at least {stop} bytes")
