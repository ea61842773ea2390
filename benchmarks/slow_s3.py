"""A read-only S3 look-alike on loopback that delays every response and counts the traffic.

Each subfolder of the root is a bucket. It answers GET (with Range), HEAD and both versions of
ListObjects, ignores signatures, and does not limit bandwidth. It shares the cores with the
contender, so it is one event loop that does as little as it can.
"""

import asyncio
import json
import os
import random
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from email.utils import formatdate
from functools import cache
from http import HTTPStatus
from pathlib import Path
from urllib.parse import parse_qsl, unquote
from urllib.request import ProxyHandler, build_opener
from xml.sax.saxutils import escape

TRAFFIC_PATH = "/_traffic"  # no bucket's name starts with an underscore
SENDFILE_FROM = 256 * 1024  # bytes; less is cheaper to copy and send with the head
BACKLOG = 4096  # loaders open many connections at once

http_date = cache(lambda seconds: formatdate(seconds, usegmt=True))


@contextmanager
def serve(root: Path, latency_ms: float, slow_share: float = 0) -> Iterator[str]:
    """Serve `root` from a thread of this process, and yield the endpoint's URL.

    A random `slow_share` of the requests take ten times as long.
    """
    server, finished = Server(root, latency_ms, slow_share), threading.Event()
    listener = socket.socket(proto=socket.IPPROTO_TCP)  # so that asyncio turns off Nagle's delay
    listener.bind(("127.0.0.1", 0))
    listener.listen(BACKLOG)

    async def listen() -> None:
        with closing(await asyncio.start_server(server.converse, sock=listener, backlog=BACKLOG)):
            await asyncio.to_thread(finished.wait)

    thread = threading.Thread(target=asyncio.run, args=[listen()])
    thread.start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        finished.set()
        thread.join()


def traffic(endpoint: str) -> dict[str, float]:
    """The requests that a server has taken so far, and the object bytes asked of it."""
    with build_opener(ProxyHandler({})).open(endpoint + TRAFFIC_PATH) as response:
        return json.load(response)


class Reply:
    def __init__(self, writer: asyncio.StreamWriter, method: str):
        self.writer, self.has_body = writer, method != "HEAD"

    def send(self, status: int, length: int, headers: str, body: bytes = b"") -> None:
        head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nContent-Length: {length}\r\n"
        self.writer.write(f"{head}{headers}\r\n".encode() + (body if self.has_body else b""))

    def send_text(self, status: int, text: str) -> None:
        body = text.encode()
        self.send(status, len(body), "Content-Type: application/xml\r\n", body)

    def send_failure(self, status: int, code: str) -> None:
        self.send_text(status, f"<Error>{elements(Code=code, Message=code)}</Error>")

    async def send_object(self, path: str, wanted_range: str | None) -> int:
        """Returns how many of the object's bytes were asked for."""
        with open(path, "rb", buffering=0) as file:
            stat = os.fstat(file.fileno())
            status, start, stop = 200, 0, stat.st_size
            headers = f"ETag: {etag(stat)}\r\nLast-Modified: {http_date(int(stat.st_mtime))}\r\n"
            if wanted_range:
                status, (start, stop) = 206, parse_range(wanted_range, stat.st_size)
                if start >= stop:
                    self.send_failure(416, "InvalidRange")
                    return 0
                headers += f"Content-Range: bytes {start}-{stop - 1}/{stat.st_size}\r\n"

            length = stop - start
            if not self.has_body:
                self.send(status, length, headers)
                return 0
            if length < SENDFILE_FROM:
                self.send(status, length, headers, os.pread(file.fileno(), length, start))
            else:
                self.send(status, length, headers)
                loop = asyncio.get_running_loop()
                await loop.sendfile(self.writer.transport, file, start, length)
            return length


class Server:
    def __init__(self, root: Path, latency_ms: float, slow_share: float):
        self.root, self.latency_ms, self.slow_share = root, latency_ms, slow_share
        self.random = random.Random(0)
        self.traffic = {"requests": 0, "fetched_mb": 0.0}

    async def converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # A client may hang up on a prefetch, which sendfile reports as a RuntimeError.
        hang_ups = (asyncio.IncompleteReadError, asyncio.CancelledError, OSError, RuntimeError)
        with closing(writer), suppress(*hang_ups):
            while True:
                request, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().splitlines()
                method, target, _ = request.split(" ")
                fields = (line.lower().partition(":") for line in lines)
                headers = {name: value.strip() for name, _, value in fields}
                if method not in ("GET", "HEAD"):
                    Reply(writer, method).send_failure(403, "AccessDenied")
                    return
                await self.answer(Reply(writer, method), target, headers.get("range"))
                await writer.drain()
                if headers.get("connection") == "close":
                    return

    async def answer(self, reply: Reply, target: str, wanted_range: str | None) -> None:
        if target == TRAFFIC_PATH:
            reply.send_text(200, json.dumps(self.traffic))
            return
        self.traffic["requests"] += 1
        is_slow = self.random.random() < self.slow_share
        await asyncio.sleep(self.latency_ms / 1000 * (10 if is_slow else 1))

        path, _, query = target.partition("?")
        name, _, key = unquote(path).lstrip("/").partition("/")
        bucket = f"{self.root}/{name}"
        if ".." in (name, *key.split("/")):
            reply.send_failure(403, "AccessDenied")
        elif name and os.path.isfile(f"{bucket}/{key}"):
            sent = await reply.send_object(f"{bucket}/{key}", wanted_range)
            self.traffic["fetched_mb"] += sent / 1e6
        elif not name or not os.path.isdir(bucket):
            reply.send_failure(404, "NoSuchBucket")
        elif key:
            reply.send_failure(404, "NoSuchKey")
        else:
            reply.send_text(200, listing(Path(bucket), dict(parse_qsl(query))))


def parse_range(header: str, size: int) -> tuple[int, int]:
    first, _, last = header.removeprefix("bytes=").partition("-")
    if not first:
        return max(0, size - int(last)), size
    return int(first), min(int(last) + 1, size) if last else size


def listing(bucket: Path, query: dict[str, str]) -> str:
    """One page of ListObjects, with the fields of both versions."""
    prefix, delimiter = query.get("prefix", ""), query.get("delimiter")
    after = query.get("continuation-token") or query.get("start-after") or query.get("marker", "")
    limit = min(int(query.get("max-keys", 1000)), 1000)

    keys, folders = set(), set()
    for path in (bucket / prefix.rpartition("/")[0]).rglob("*"):
        key = path.relative_to(bucket).as_posix()
        if key.startswith(prefix) and path.is_file():
            if delimiter and (cut := key.find(delimiter, len(prefix))) >= 0:
                folders.add(key[: cut + len(delimiter)])
            else:
                keys.add(key)
    names = sorted(name for name in keys | folders if name > after)
    page, truncated = names[:limit], len(names) > limit

    xml = elements(Prefix=prefix, KeyCount=len(page), IsTruncated=str(truncated).lower())
    if truncated and page:
        xml += elements(NextContinuationToken=page[-1], NextMarker=page[-1])
    for name in page:
        if name in folders:
            xml += f"<CommonPrefixes>{elements(Prefix=name)}</CommonPrefixes>"
        else:
            stat = (bucket / name).stat()
            modified = f"{datetime.fromtimestamp(stat.st_mtime, UTC):%Y-%m-%dT%H:%M:%S}.000Z"
            fields = elements(Key=name, Size=stat.st_size, LastModified=modified, ETag=etag(stat))
            xml += f"<Contents>{fields}</Contents>"
    return f"<ListBucketResult>{xml}</ListBucketResult>"


def elements(**values: object) -> str:
    return "".join(f"<{tag}>{escape(str(value))}</{tag}>" for tag, value in values.items())


def etag(stat: os.stat_result) -> str:
    return f'"{stat.st_size:016x}{stat.st_mtime_ns:016x}"'
