"""Cuts a stream into the parts of a multipart upload, and sends a few at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from tsf.storage.store import Bytes

PART_BYTES = 8 << 20
_MOST_PARTS, _PARTS_AT_ONCE = 9000, 4  # S3 takes 10,000, and the size is an estimate.


def parts_of(stream: Iterable[Bytes], about_bytes: int) -> Iterator[bytes]:
    least = max(PART_BYTES, about_bytes // _MOST_PARTS)
    pieces, size = [], 0
    for piece in stream:
        pieces.append(piece)
        size += len(piece)
        if size >= least:
            part, pieces, size = b"".join(pieces), [], 0
            yield part
    if size:
        yield b"".join(pieces)


def send_parts(send: Callable[[int, bytes], str], parts: Iterable[bytes]) -> list[str]:
    """Returns the tag that `send(number, part)` gave for each."""
    tags = []
    sending: deque[Future[str]] = deque()
    with ThreadPoolExecutor(_PARTS_AT_ONCE, "tsf-part") as pool:
        for number, part in enumerate(parts, 1):
            if len(sending) == _PARTS_AT_ONCE:
                tags.append(sending.popleft().result())
            try:
                sending.append(pool.submit(send, number, part))
            except RuntimeError:  # The main thread has ended, and executors take no more work.
                sending.append(Future())
                sending[-1].set_result(send(number, part))
    return tags + [future.result() for future in sending]
