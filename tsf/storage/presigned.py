"""Reads over kept-alive connections, on presigned URLs.

botocore spends about 3 ms of CPU on a request, and this a tenth of that. One signature serves
every range of an object. A presigned URL is a secret: it never enters a message.
"""

import re
import ssl
import time
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from http.client import HTTPConnection, HTTPResponse, HTTPSConnection
from typing import NamedTuple, TypeVar
from urllib.parse import urlsplit

SIGNATURE_LIFE_S = 3600
SIGNATURES_KEPT = 8192
_IDLE_S = 12  # Routers forget an idle connection without a word, and a request on it would stall.
_LONGEST_ERROR_BODY = 2**16

Result = TypeVar("Result")


class Refusal(NamedTuple):
    """A reply other than the bytes asked for."""

    status: int
    code: str
    region: str | None


class _Signed(NamedTuple):
    target: str
    renew_at: float


class PresignedReader:
    """Reads from the one host at `origin`. Threads share it without a lock."""

    def __init__(
        self,
        origin: str,
        sign: Callable[[str], str],
        tls: ssl.SSLContext | None,
        connect_timeout: float,
        read_timeout: float,
    ) -> None:
        self._host = urlsplit(origin).netloc
        self._sign = sign
        self._tls = tls
        self._connect_timeout = connect_timeout
        self._read_timeout = read_timeout
        self._signed: OrderedDict[str, _Signed] = OrderedDict()
        self._idle: deque[tuple[HTTPConnection, float]] = deque()
        weakref.finalize(self, _close_all, self._idle)

    def read_into(self, key: str, start: int, out: memoryview) -> Refusal | None:
        """Fills `out`, or says why not. A broken connection or a malformed reply raises."""
        headers = {"Range": f"bytes={start}-{start + len(out) - 1}"}
        receive = partial(_receive_range, start, out)
        signed = self._signed.get(key)
        if signed and time.time() < signed.renew_at:
            refusal = self._get(signed.target, headers, receive)
            # A signature dies early with the temporary credentials that made it.
            if refusal is None or refusal.status not in (400, 403):
                return refusal
        return self._get(self._sign_anew(key), headers, receive)

    def read_whole(self, url: str) -> bytes | Refusal:
        return self._get(_target_of(url), {}, _receive_whole)

    def _sign_anew(self, key: str) -> str:
        target = _target_of(self._sign(key))
        self._signed[key] = _Signed(target, time.time() + SIGNATURE_LIFE_S / 2)
        if len(self._signed) > SIGNATURES_KEPT:
            self._signed.popitem(last=False)
        return target

    def _get(
        self, target: str, headers: dict[str, str], receive: Callable[[HTTPResponse], Result]
    ) -> Result:
        connection, response = self._send(target, headers)
        try:
            return receive(response)
        finally:
            # Only a reply that was read to its end leaves the connection fit for another.
            if response.isclosed() and not response.length and not response.will_close:
                self._idle.append((connection, time.monotonic()))
            else:
                response.close()
                connection.close()

    def _send(self, target: str, headers: dict[str, str]) -> tuple[HTTPConnection, HTTPResponse]:
        if connection := self._take_idle():
            # The server may have closed it meanwhile, which is no failure and needs no backoff.
            with suppress(ConnectionError, ssl.SSLError):
                return connection, self._request(connection, target, headers)
        if self._tls:
            connection = HTTPSConnection(
                self._host, timeout=self._connect_timeout, context=self._tls
            )
        else:
            connection = HTTPConnection(self._host, timeout=self._connect_timeout)
        return connection, self._request(connection, target, headers)

    def _request(
        self, connection: HTTPConnection, target: str, headers: dict[str, str]
    ) -> HTTPResponse:
        try:
            if not connection.sock:
                connection.connect()
            connection.sock.settimeout(self._read_timeout)
            connection.request("GET", target, headers=headers)
            return connection.getresponse()
        except BaseException:
            connection.close()
            raise

    def _take_idle(self) -> HTTPConnection | None:
        with suppress(IndexError):
            while True:
                connection, since = self._idle.pop()
                if time.monotonic() - since < _IDLE_S:
                    return connection
                connection.close()
        return None


def covers(content_range: str, start: int, stop: int) -> bool:
    """Whether a reply holds the range asked for, or else the object ends before `stop`."""
    if content_range.startswith(f"bytes {start}-{stop - 1}/"):
        return True
    size = content_range.rpartition("/")[2]
    if size.isdecimal() and int(size) < stop:
        return False
    raise ConnectionError(f"asked for bytes {start}-{stop - 1} and got {content_range!r}")


def _target_of(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.path or '/'}?{parts.query}".removesuffix("?")


def _refusal_in(response: HTTPResponse) -> Refusal:
    body = response.read(_LONGEST_ERROR_BODY) if response.status >= 300 else b""
    region = response.getheader("x-amz-bucket-region") or _element(body, b"Region")
    return Refusal(response.status, _element(body, b"Code") or response.reason, region)


def _receive_whole(response: HTTPResponse) -> bytes | Refusal:
    return response.read() if response.status == 200 else _refusal_in(response)


def _receive_range(start: int, out: memoryview, response: HTTPResponse) -> Refusal | None:
    if response.status != 206:
        return _refusal_in(response)
    if not covers(response.getheader("Content-Range", ""), start, start + len(out)):
        return Refusal(416, "InvalidRange", None)
    filled = response.readinto(out)
    while filled < len(out) and (count := response.readinto(out[filled:])):
        filled += count
    if filled < len(out) or response.read(1):
        raise ConnectionError(f"the reply does not hold the {len(out)} bytes that it announced")
    return None


def _element(xml: bytes, name: bytes) -> str | None:
    found = re.search(rb"<%b>([\w.-]+)</" % name, xml)
    return found[1].decode() if found else None


def _close_all(idle: deque[tuple[HTTPConnection, float]]) -> None:
    while idle:
        idle.pop()[0].close()
