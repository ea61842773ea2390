"""The codecs that compress blocks and metadata."""

import threading
from itertools import pairwise

import lz4.block
import numpy as np
import zstandard
from numpy.typing import NDArray

from tsf.errors import CorruptionError
from tsf.storage import Bytes

_MANY_FRAMES = 5


class _Zstd(threading.local):
    """Contexts are costly to make and cannot be shared, so each thread keeps its own."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=3)
        self.decompressor = zstandard.ZstdDecompressor()


_zstd = _Zstd()


def compress(codec: str, data: Bytes) -> bytes:
    if codec == "lz4":
        return bytes(lz4.block.compress(data, store_size=False))
    return _zstd.compressor.compress(data)


def decompress(codec: str, data: Bytes, most: int) -> bytes:
    """Refuses to produce more than `most` bytes."""
    try:
        if codec == "lz4":
            return bytes(lz4.block.decompress(data, uncompressed_size=most))
        if not 0 <= zstandard.frame_content_size(data) <= most:
            raise CorruptionError("A compressed block states an impossible size.")
        return _zstd.decompressor.decompress(data)
    except (lz4.block.LZ4BlockError, zstandard.ZstdError) as error:
        raise CorruptionError(f"A compressed block is malformed: {error}") from error


def decompress_blocks(
    codec: str,
    stored: memoryview,
    cuts: NDArray[np.int64],
    out: memoryview,
    targets: NDArray[np.int64],
) -> None:
    """Block `i` lies from `cuts[i]`, and goes to `targets[i]`. One of equal size is copied."""
    if codec == "zstd" and len(cuts) > _MANY_FRAMES and (np.diff(cuts) != np.diff(targets)).all():
        _decompress_frames(stored, out)
        return
    for (start, stop), (left, right) in zip(
        pairwise(cuts.tolist()), pairwise(targets.tolist()), strict=True
    ):
        block, size = stored[start:stop], right - left
        out[left:right] = block if len(block) == size else decompress(codec, block, size)


def _decompress_frames(frames: Bytes, out: memoryview) -> None:
    """Fills `out` from zstd frames that lie end to end, without a turn at the GIL for each."""
    reader = _zstd.decompressor.stream_reader(frames, len(frames), read_across_frames=True)
    filled = 0
    try:
        while filled < len(out) and (count := reader.readinto(out[filled:])):
            filled += count
    except zstandard.ZstdError as error:
        raise CorruptionError(f"A compressed block is malformed: {error}") from error
    if filled < len(out):
        raise CorruptionError("A compressed block is shorter than its index says.")
