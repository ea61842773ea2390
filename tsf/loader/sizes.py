"""Sizes in bytes, as people write them."""

import operator
import re

_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def parse_size(size: int | float | str, option: str) -> int:
    """`"2GB"` is 2,000,000,000 and `"2GiB"` is 2,147,483,648."""
    nbytes = 0
    if isinstance(size, str):
        if match := _SIZE.fullmatch(size):
            number, prefix, binary = match.groups()
            power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
            nbytes = int(float(number) * (1024 if binary else 1000) ** power)
    else:
        nbytes = int(size) if isinstance(size, float) else operator.index(size)
    if nbytes <= 0:
        raise ValueError(f"{option} is a number of bytes or a size such as '2GB', not {size!r}.")
    return nbytes
