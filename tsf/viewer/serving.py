"""The server's event loop."""

import asyncio
import socket
from concurrent.futures import Future, ThreadPoolExecutor
from importlib import import_module

from aiohttp import web

from tsf.viewer.library import Library
from tsf.viewer.routes import application

_THREADS = 16
_LONGEST_ADDRESS = 1 << 20


def serve(library: Library, listener: socket.socket, token: str, closing: Future[None]) -> None:
    """Returns once `closing` is done."""

    async def run() -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS, "tsf-viewer"))
        runner = web.AppRunner(
            application(library, token),
            access_log=None,
            handler_cancellation=True,
            shutdown_timeout=0.1,
            max_line_size=_LONGEST_ADDRESS,
        )
        await runner.setup()
        await web.SockSite(runner, listener).start()
        await asyncio.to_thread(import_module, "cv2")  # For thumbnails, while the browser starts.
        await asyncio.wrap_future(closing)
        await runner.cleanup()
        await library.close()

    with listener:
        asyncio.run(run())
