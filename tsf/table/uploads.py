"""Stores full chunks in the background, and makes a writer wait when too many are in memory."""

from concurrent.futures import Future, ThreadPoolExecutor

from tsf.chunk_encoder.chunk import Chunk
from tsf.chunk_encoder.open_chunk import OpenChunk
from tsf.storage import Store

_BACKLOG_BYTES = 64 << 20
_THREADS = {True: 16, False: 4}  # By whether the store is remote.


class Uploads:
    """A chunk whose upload fails stays in memory and in the backlog, so nothing is lost.

    Each call that waits tries it again, and raises if it fails while being waited for.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._pool: ThreadPoolExecutor | None = None
        self._backlog: dict[OpenChunk, Future[Chunk]] = {}

    def add(self, chunk: OpenChunk) -> None:
        self._backlog[chunk] = self._start(chunk)

    def make_room(self) -> None:
        self._wait_until(_BACKLOG_BYTES)

    def finish(self) -> None:
        self._wait_until(-1)
        self.abandon()

    def abandon(self) -> None:
        """Forgets the backlog. Whoever still holds one of its chunks can read it, or save it."""
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
        self._pool, self._backlog = None, {}

    def _start(self, chunk: OpenChunk) -> Future[Chunk]:
        if self._pool is None:
            self._pool = ThreadPoolExecutor(_THREADS[self._store.remote], "tsf-upload")
        try:
            return self._pool.submit(chunk.save, self._store)
        except RuntimeError:  # The main thread has ended, and executors take no more work.
            done: Future[Chunk] = Future()
            done.set_result(chunk.save(self._store))
            return done

    def _wait_until(self, most_bytes: int) -> None:
        for chunk, upload in self._backlog.items():
            if upload.done() and upload.exception():
                self._backlog[chunk] = self._start(chunk)
        waiting = sum(chunk.nbytes for chunk in self._backlog)
        for chunk, upload in list(self._backlog.items()):
            if waiting <= most_bytes and not upload.done():
                return
            upload.result()
            del self._backlog[chunk]
            waiting -= chunk.nbytes
