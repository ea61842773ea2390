"""Keeps secrets out of URLs and messages."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

_PASSWORD = re.compile(r"(://[^/:@\s]*):([^/\s]*)@")
_QUERY = re.compile(r"\?[\w.-]+=\S*")
_SECRET_OPTION = re.compile(r"secret|pass|token|key|credential|connection_string", re.IGNORECASE)
_SHORTEST_SECRET = 6  # Anything shorter would be found inside ordinary words.


def without_password(url: str) -> str:
    return _PASSWORD.sub(r"\1:***@", url)


def redact(message: str, url: str, options: Mapping[str, Any]) -> str:
    """A library's message, less passwords, signed queries, and the secrets among `options`."""
    message = _QUERY.sub("?***", without_password(message))
    for secret in (*(password for _, password in _PASSWORD.findall(url)), *_secrets(options)):
        if len(secret) >= _SHORTEST_SECRET:
            message = message.replace(secret, "***")
    return message


def _secrets(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif isinstance(value, str) and _SECRET_OPTION.search(str(name)):
            yield value
