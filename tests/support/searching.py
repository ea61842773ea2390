"""Search and lookup by brute force, over plain lists."""

import math
from contextlib import suppress
from pathlib import Path

import numpy as np
import zstandard

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def bm25(texts, query):
    """The score of each text that has a word of the query, by position. Words are plain here."""
    documents = {row: text.lower().split() for row, text in enumerate(texts) if text is not None}
    mean_length = sum(map(len, documents.values())) / max(1, len(documents))
    scores = {}
    for word in set(query.lower().split()):
        holders = {row: words for row, words in documents.items() if word in words}
        rarity = math.log(1 + (len(documents) - len(holders) + 0.5) / (len(holders) + 0.5))
        for row, words in holders.items():
            count, damping = words.count(word), 1.2 * (0.25 + 0.75 * len(words) / mean_length)
            scores[row] = scores.get(row, 0) + rarity * count * 2.2 / (count + damping)
    return scores


def nearness(vectors, query, metric="cosine"):
    """By position. More is nearer."""
    rows = [row for row, vector in enumerate(vectors) if vector is not None]
    matrix = np.array([vectors[row] for row in rows], np.float64).reshape(-1, len(query))
    with np.errstate(all="ignore"):
        scores = {
            "cosine": matrix @ query / np.linalg.norm(matrix, axis=1) / np.linalg.norm(query),
            "l2": -np.linalg.norm(matrix - query, axis=1),
            "dot": matrix @ query,
        }[metric]
    return {row: score for row, score in zip(rows, scores, strict=True) if np.isfinite(score)}


def best(scores, k, among=None):
    rows = scores if among is None else scores.keys() & set(among)
    return sorted(rows, key=lambda row: (-round(scores[row], 9), row))[:k]


def holding(values, keys):
    found = (row for key in keys for row, value in enumerate(values) if _has(value, key))
    return list(dict.fromkeys(found))


def _has(value, key):
    return value == key if isinstance(value, str | None) else key in np.ravel(value)


def clustered(count, width, seed=0):
    """Vectors around a few dozen points, as embeddings are."""
    random = np.random.default_rng(seed)
    centres = np.random.default_rng(99).normal(size=(40, width))
    noise = 0.4 * random.normal(size=(count, width))
    return (centres[random.integers(len(centres), size=count)] + noise).astype(np.float32)


def all_stored_bytes(folder):
    """Every object as it is stored, and every zstd frame within one, decompressed."""
    found = []
    for path in filter(Path.is_file, Path(folder).rglob("*")):
        found += [data := path.read_bytes(), *_frames_in(data)]
    return b"|".join(found)


def _frames_in(data):
    start = data.find(_ZSTD_MAGIC)
    while start >= 0:
        with suppress(zstandard.ZstdError):
            yield zstandard.ZstdDecompressor().decompressobj().decompress(data[start:])
        start = data.find(_ZSTD_MAGIC, start + 1)
