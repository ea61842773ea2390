"""A store on S3, or on a server that speaks its protocol."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import TypeVar

from tsf.storage.remote import RemoteStore
from tsf.storage.s3_client import S3Client
from tsf.storage.s3_errors import CredentialsError, RegionError, RejectedError
from tsf.storage.store import Listed

Result = TypeVar("Result")

KEYS_PER_REQUEST = 1000


class S3Store(RemoteStore[S3Client]):
    _region: str | None = None
    """The bucket's region, once the server has said that it is not the configured one."""

    def list(self, prefix: str = "", limit: int | None = None) -> Iterator[Listed]:
        page_size = min(limit or KEYS_PER_REQUEST, KEYS_PER_REQUEST)
        return islice(self._pages(prefix, page_size), limit)

    def delete(self, keys: Iterable[str]) -> None:
        remaining = iter(keys)
        while batch := tuple(islice(remaining, KEYS_PER_REQUEST)):
            failed = self._request("delete", batch[0], partial(_delete_batch, keys=batch))
            self.map(self._delete_one, failed)

    def _connect(self) -> S3Client:
        return S3Client(self._full_url.partition("://")[2], self._options, self._region)

    def _send(self, request: Callable[[S3Client], Result]) -> Result:
        """Gives a new client one try where the old one's credentials or region were refused."""
        client = self._client.get(self._connect)
        try:
            return request(client)
        except RegionError as error:
            self._region = error.region
            self._client.discard(client)
        except CredentialsError:
            self._client.discard(client)
        return super()._send(request)

    def _pages(self, prefix: str, size: int) -> Iterator[Listed]:
        token = None
        while True:
            request = partial(S3Client.list_page, prefix=prefix, size=size, token=token)
            page, token = self._request("list", prefix, request)
            yield from page
            if not token:
                return

    def _delete_one(self, key: str) -> None:
        self._request("delete", key, lambda client: client.delete(key))


def _delete_batch(client: S3Client, keys: Sequence[str]) -> Sequence[str]:
    """The keys left to delete one by one, which is all of them where a server takes no batches."""
    try:
        return client.delete_batch(keys)
    except RejectedError:
        return keys
