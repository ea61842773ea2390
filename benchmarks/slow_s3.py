"""A read-only S3 look-alike on loopback that delays every response and counts the traffic.

Each subfolder of the root is a bucket. It answers GET (with Range), HEAD and ListObjectsV2,
ignores signatures, and does not limit bandwidth.
"""

import json
import os
import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote
from urllib.request import urlopen
from xml.sax.saxutils import escape

TRAFFIC_PATH = "/_traffic"  # no bucket's name starts with an underscore


@contextmanager
def serve(root: Path, latency_ms: float, slow_share: float = 0) -> Iterator[str]:
    """Serve `root` from threads of this process, and yield the endpoint's URL.

    A random `slow_share` of the requests take ten times as long.
    """
    with Server(root, latency_ms, slow_share) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def traffic(endpoint: str) -> dict[str, float]:
    """The requests that a server has taken so far, and the object bytes asked of it."""
    with urlopen(endpoint + TRAFFIC_PATH) as response:
        return json.load(response)


class Server(ThreadingHTTPServer):
    request_queue_size = 1024  # loaders open many connections at once

    def __init__(self, root: Path, latency_ms: float, slow_share: float):
        super().__init__(("127.0.0.1", 0), Handler)
        self.root = root
        self.latency_ms, self.slow_share = latency_ms, slow_share
        self.random = random.Random(0)
        self.traffic = {"requests": 0, "fetched_mb": 0.0}
        self.lock = threading.Lock()

    def count(self, name: str, amount: float) -> None:
        with self.lock:
            self.traffic[name] += amount


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # keeps connections open
    disable_nagle_algorithm = True
    server: Server

    def handle(self):
        with suppress(ConnectionError):  # a client may hang up on a prefetch
            super().handle()

    def do_GET(self):
        if self.path == TRAFFIC_PATH:
            self.send_text(200, json.dumps(self.server.traffic))
            return
        self.server.count("requests", 1)
        slow = self.server.random.random() < self.server.slow_share
        time.sleep(self.server.latency_ms / 1000 * (10 if slow else 1))

        path, _, query = self.path.partition("?")
        name, _, key = unquote(path).lstrip("/").partition("/")
        bucket = self.server.root / name
        if name == ".." or key.startswith("/") or ".." in key.split("/"):
            self.send_failure(403, "AccessDenied")
        elif not name or not bucket.is_dir():
            self.send_failure(404, "NoSuchBucket")
        elif not key:
            self.send_text(200, listing(bucket, dict(parse_qsl(query))))
        elif (bucket / key).is_file():
            self.send_object(bucket / key)
        else:
            self.send_failure(404, "NoSuchKey")

    do_HEAD = do_GET

    def send_object(self, path: Path) -> None:
        stat = path.stat()
        status, start, stop = 200, 0, stat.st_size
        headers = {"ETag": etag(stat), "Last-Modified": self.date_time_string(stat.st_mtime)}
        if "Range" in self.headers:
            start, stop = parse_range(self.headers["Range"], stat.st_size)
            if start >= stop:
                self.send_failure(416, "InvalidRange")
                return
            status = 206
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{stat.st_size}"
        self.send_head(status, stop - start, headers)
        if self.command == "GET" and stop > start:
            self.server.count("fetched_mb", (stop - start) / 1e6)
            with path.open("rb", buffering=0) as file:
                self.connection.sendfile(file, start, stop - start)

    def send_failure(self, status: int, code: str) -> None:
        self.send_text(status, f"<Error>{elements(Code=code, Message=code)}</Error>")

    def send_text(self, status: int, text: str) -> None:
        body = text.encode()
        self.send_head(status, len(body), {})
        if self.command == "GET":
            self.wfile.write(body)

    def send_head(self, status: int, length: int, headers: dict[str, str]) -> None:
        self.send_response_only(status)
        self.send_header("Content-Length", str(length))
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()


def parse_range(header: str, size: int) -> tuple[int, int]:
    first, _, last = header.removeprefix("bytes=").partition("-")
    if not first:
        return max(0, size - int(last)), size
    return int(first), min(int(last) + 1, size) if last else size


def listing(bucket: Path, query: dict[str, str]) -> str:
    """One page of ListObjectsV2."""
    prefix, delimiter = query.get("prefix", ""), query.get("delimiter")
    after = query.get("continuation-token") or query.get("start-after", "")
    limit = min(int(query.get("max-keys", 1000)), 1000)

    keys, folders = set(), set()
    for path in bucket.rglob("*"):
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
        xml += elements(NextContinuationToken=page[-1])
    for name in page:
        if name in folders:
            xml += f"<CommonPrefixes>{elements(Prefix=name)}</CommonPrefixes>"
        else:
            stat = (bucket / name).stat()
            modified = datetime.fromtimestamp(stat.st_mtime, UTC).isoformat()
            fields = elements(Key=name, Size=stat.st_size, LastModified=modified, ETag=etag(stat))
            xml += f"<Contents>{fields}</Contents>"
    return f"<ListBucketResult>{xml}</ListBucketResult>"


def elements(**values: object) -> str:
    return "".join(f"<{tag}>{escape(str(value))}</{tag}>" for tag, value in values.items())


def etag(stat: os.stat_result) -> str:
    return f'"{stat.st_size:016x}{stat.st_mtime_ns:016x}"'
