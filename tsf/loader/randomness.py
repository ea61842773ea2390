"""Random numbers as pure functions of a key, the same on every machine and NumPy version."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tsf.chunk_encoder.records import Ints, checksum

_FEISTEL_ROUNDS = 6


def key_of(*parts: int | str) -> int:
    return checksum(" ".join(map(str, parts)).encode())


def hashed(key: int, values: Ints | NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64. Under one key, distinct values have distinct hashes."""
    bits = values.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(key)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(bits ^ (bits >> np.uint64(31)))


def uniform(key: int, values: Ints) -> NDArray[np.float64]:
    """From 0 up to 1."""
    return (hashed(key, values) >> np.uint64(11)) / 2.0**53


def uniform_draws(seed: int) -> Iterator[float]:
    """From 0 up to 1, for one row. Seeding a `random.Random` takes longer than its few draws."""
    while True:
        seed = checksum(b"next", seed)
        yield (seed >> 11) / 2.0**53


def permutation(key: int, size: int) -> Ints:
    return hashed(key, np.arange(size)).argsort()


def permuted(key: int, size: int, values: Ints, *, tabled_up_to: int = 1 << 12) -> Ints:
    """Where a permutation of `range(size)` sends `values`. A large one is never listed."""
    if size <= tabled_up_to:
        return permutation(key, size)[values]
    # Where values repeat, each is worked out once.
    if len(values) and (least := values.min()) + len(values) // 2 > values.max():
        table = permuted(key, size, np.arange(least, values.max() + 1), tabled_up_to=0)
        return np.asarray(table[values - least])
    half = np.uint64(((size - 1).bit_length() + 1) // 2)
    mask = (np.uint64(1) << half) - np.uint64(1)
    result = values.astype(np.uint64)
    # A Feistel network permutes a power of four; whatever lands beyond `size` goes round again.
    outside = np.arange(len(values))
    while len(outside):
        left, right = result[outside] >> half, result[outside] & mask
        for round_number in range(_FEISTEL_ROUNDS):
            left, right = right, left ^ (hashed(key_of(key, round_number), right) & mask)
        result[outside] = (left << half) | right
        outside = outside[result[outside] >= size]
    return result.astype(np.int64)
