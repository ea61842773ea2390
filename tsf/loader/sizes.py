"""Sizes in bytes, as people write them."""

import math
import re
from numbers import Real

_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def parse_size(size: object, option: str) -> int:
    """`"2GB"` is 2,000,000,000 and `"2GiB"` is 2,147,483,648."""
    nbytes = 0
    if isinstance(size, str):
        if match := _SIZE.fullmatch(size):
            number, prefix, binary = match.groups()
            power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
            nbytes = int(float(number) * (1024 if binary else 1000) ** power)
    elif isinstance(size, Real) and math.isfinite(size):
        nbytes = int(float(size))
    if nbytes <= 0:
        raise ValueError(f"{option} is a number of bytes or a size such as '2GB', not {size!r}.")
    return nbytes
