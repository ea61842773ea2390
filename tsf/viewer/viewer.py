"""A running viewer: a server on loopback, on a thread of its own."""

import atexit
import html
import secrets
import socket
import threading
from concurrent.futures import Future
from contextlib import suppress
from typing import TYPE_CHECKING, Self

from tsf.errors import SchemaError, StorageError
from tsf.extras import require
from tsf.table.selection import Selection
from tsf.version_control.repository import Repository

if TYPE_CHECKING:
    from tsf.viewer.library import Library

USUAL_PORT = 8737
QUERY_SECONDS, QUERY_MEMORY = 30, "2GB"

_HOST = "127.0.0.1"


class Viewer:
    """Made by `visualize`. It serves until it is closed or the process ends."""

    def __init__(self, library: "Library", port: int | None) -> None:
        from tsf.viewer.server import serve

        listener, token = _listening(port), secrets.token_urlsafe(24)
        self.url = f"http://{_HOST}:{listener.getsockname()[1]}/{token}/"
        """With the token, so whoever has it on this host can read the dataset."""
        self._closing: Future[None] = Future()
        self._thread = threading.Thread(
            target=serve,
            args=[library, listener, token, self._closing],
            name="tsf-viewer",
            daemon=True,
        )
        self._thread.start()
        atexit.register(self.close)

    def __repr__(self) -> str:
        return f"Viewer({self.url!r})"

    def _repr_html_(self) -> str:
        url = html.escape(self.url)
        style = "width:100%;height:680px;border:1px solid #8884;border-radius:8px"
        return (
            f'<iframe src="{url}" title="tsf viewer" style="{style}" allow="fullscreen"></iframe>'
            f'<a href="{url}" target="_blank" rel="noreferrer">Open in a tab</a>'
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def wait(self) -> None:
        """Keeps a script alive until Ctrl-C, or until another thread closes the viewer."""
        while self._thread.is_alive():
            self._thread.join(0.5)

    def close(self) -> None:
        atexit.unregister(self.close)
        if not self._closing.done():
            self._closing.set_result(None)
        self._thread.join(5)


def start(
    rows: Selection,
    repository: Repository | None,
    version: str | None,
    title: str,
    *,
    port: int | None,
    query_seconds: float,
    query_memory: int | str,
) -> Viewer:
    """`version` names the rows if they are a whole, stored version. If not, `title` does."""
    for module in ("aiohttp.web", "psutil"):
        require(module, "viewer")
    from tsf.loader.sizes import parse_size
    from tsf.viewer.library import Library, Opened
    from tsf.viewer.sandbox import Limits

    if not isinstance(query_seconds, int | float) or not query_seconds > 0:
        raise SchemaError(f"query_seconds is a number above 0, not {query_seconds!r}.")
    limits = Limits(query_seconds, parse_size(query_memory, "query_memory"))
    if repository is None:
        repository = Repository.open(rows.snapshot.reader.store, single_writer=False)
        repository.reader = rows.snapshot.reader  # It knows which links may be followed.
    return Viewer(Library(Opened(repository, rows, version, title), limits), port)


def _listening(port: int | None) -> socket.socket:
    """Bookmarks need the same port each time, so the usual one is tried first."""
    if port is None:
        with suppress(OSError):
            return socket.create_server((_HOST, USUAL_PORT))
    elif not isinstance(port, int) or not 0 <= port <= 65535:
        raise SchemaError(f"A port is a number from 0 to 65535, not {port!r}.")
    try:
        return socket.create_server((_HOST, port or 0))
    except OSError as error:
        raise StorageError(f"Cannot listen on port {port}: {error.strerror}.") from None
