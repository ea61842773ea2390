"""Single attempts at S3 requests: ranged reads on presigned URLs, and the rest through s3fs."""

import os
import ssl
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from botocore.httpsession import get_cert_path
from botocore.utils import get_environ_proxies
from fsspec.asyn import sync
from fsspec.config import apply_config
from s3fs import S3FileSystem

from tsf.storage.presigned import SIGNATURE_LIFE_S, PresignedReader, covers
from tsf.storage.s3_errors import RangeError, RegionError, error_for, translated
from tsf.storage.store import PARALLEL_REQUESTS, Listed

_CONFIG = {
    "max_pool_connections": 2 * PARALLEL_REQUESTS,
    "retries": {"total_max_attempts": 1},
    "signature_version": "s3v4",  # Or presigned URLs get the retired version 2.
}
_NEED_HEADERS = {"ExpectedBucketOwner", "RequestPayer", "SSECustomerKey"}
_FALLBACK_S = 600


class S3Client:
    def __init__(self, place: str, options: Mapping[str, Any], region: str | None) -> None:
        with translated():
            self._fs = _connect(options, region)
        self._bucket, prefix, _ = self._fs.split_path(place.strip("/"))
        self._prefix = f"{prefix}/" if prefix else ""
        self._reader = _presigned_reader(self._fs, self._bucket)
        self._use_s3fs_until = 0.0

    def get(self, key: str) -> bytes:
        return self._download(key)[0]

    def read_into(self, key: str, start: int, out: memoryview) -> bool:
        if self._reader is None or time.monotonic() < self._use_s3fs_until:
            return self._read_through_s3fs(key, start, out)
        refusal = self._reader.read_into(self._prefix + key, start, out)
        if refusal is None:
            return True
        error = error_for(refusal.status, refusal.code)
        if isinstance(error, RangeError):
            return False
        if isinstance(error, FileNotFoundError | ConnectionError):
            raise error
        if refusal.region not in (None, self._fs.s3.meta.region_name):
            raise RegionError(str(refusal.region))
        # s3fs has the last word. If it can read what a presigned URL cannot, it takes over.
        filled = self._read_through_s3fs(key, start, out)
        self._use_s3fs_until = time.monotonic() + _FALLBACK_S
        return filled

    def put(self, key: str, data: bytes) -> None:
        with translated():
            self._fs.pipe_file(f"{self._bucket}/{self._prefix}{key}", data)

    def create(self, key: str, data: bytes) -> None:
        self._call("put_object", Key=self._prefix + key, Body=data, IfNoneMatch="*")

    def delete(self, key: str) -> None:
        self._call("delete_object", Key=self._prefix + key)

    def delete_batch(self, keys: Sequence[str]) -> list[str]:
        """Returns the keys that the server did not delete."""
        objects = [{"Key": self._prefix + key} for key in keys]
        reply = self._call("delete_objects", Delete={"Objects": objects, "Quiet": True})
        return [failed["Key"].removeprefix(self._prefix) for failed in reply.get("Errors", ())]

    def list_page(
        self, prefix: str, size: int, token: str | None
    ) -> tuple[list[Listed], str | None]:
        """Up to `size` objects, less the markers of folders, and the next page's token."""
        resume = {"ContinuationToken": token} if token else {}
        reply = self._call("list_objects_v2", Prefix=self._prefix + prefix, MaxKeys=size, **resume)
        page = [
            Listed(entry["Key"].removeprefix(self._prefix), entry["Size"])
            for entry in reply.get("Contents", ())
            if not entry["Key"].endswith("/")
        ]
        return page, reply.get("NextContinuationToken")

    def _call(self, method: str, **parameters: Any) -> Any:
        with translated():
            return self._fs.call_s3(method, Bucket=self._bucket, **parameters)

    def _download(self, key: str, **parameters: str) -> tuple[bytes, str | None]:
        """The body and its Content-Range. `cat_file` sends a HEAD too, and hides the range."""

        async def download() -> tuple[bytes, str | None]:
            reply = await self._fs._call_s3(
                "get_object", Bucket=self._bucket, Key=self._prefix + key, **parameters
            )
            try:
                return await reply["Body"].read(), reply.get("ContentRange")
            finally:
                reply["Body"].close()

        with translated():
            result: tuple[bytes, str | None] = sync(self._fs.loop, download)
        return result

    def _read_through_s3fs(self, key: str, start: int, out: memoryview) -> bool:
        stop = start + len(out)
        try:
            data, content_range = self._download(key, Range=f"bytes={start}-{stop - 1}")
        except RangeError:
            return False
        if content_range is None:  # The server ignored the range.
            data = data[start:stop]
            if len(data) < len(out):
                return False
        elif not covers(content_range, start, stop):
            return False
        out[:] = data
        return True


def _connect(options: Mapping[str, Any], region: str | None) -> Any:
    options = apply_config(S3FileSystem, dict(options))
    config = _CONFIG | (options.get("config_kwargs") or {})
    client = (options.get("client_kwargs") or {}) | ({"region_name": region} if region else {})
    ours = {"config_kwargs": config, "client_kwargs": client, "skip_instance_cache": True}
    fs = S3FileSystem(**{**options, **ours, "use_listings_cache": False})
    fs.retries = 1
    fs.connect()
    return fs


def _presigned_reader(fs: Any, bucket: str) -> PresignedReader | None:
    """None where requests need what only botocore can give them."""
    config = fs.s3.meta.config
    sign = partial(_presign, fs, bucket)
    origin = sign("any")
    needs_headers = fs.requester_pays or _NEED_HEADERS & fs.s3_additional_kwargs.keys()
    proxies = get_environ_proxies(origin) if config.proxies is None else config.proxies
    if needs_headers or config.client_cert or origin.partition(":")[0] in proxies:
        return None
    tls = _tls_context(fs) if origin.startswith("https:") else None
    return PresignedReader(origin, sign, tls, config.connect_timeout, config.read_timeout)


def _presign(fs: Any, bucket: str, key: str) -> str:
    presign, where = fs.s3.generate_presigned_url, {"Bucket": bucket, "Key": key}
    with translated():
        return str(sync(fs.loop, presign, "get_object", where, SIGNATURE_LIFE_S))


def _tls_context(fs: Any) -> ssl.SSLContext:
    """Trusts what botocore trusts, by the same order of settings."""
    verify = fs.client_kwargs.get("verify")
    if verify is None:
        bundle = fs.session.get_config_variable("ca_bundle")
        verify = bundle or os.environ.get("REQUESTS_CA_BUNDLE", True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if verify:
        context.load_verify_locations(get_cert_path(verify))
    else:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context
