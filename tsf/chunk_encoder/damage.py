"""Checks every byte of a stored chunk."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tsf.chunk_encoder import records
from tsf.chunk_encoder.chunk import Chunk, ChunkIndex
from tsf.chunk_encoder.id_set import Mask
from tsf.errors import CorruptionError, NotFoundError
from tsf.storage import Store, keys


class Damage(NamedTuple):
    cause: str
    slots: Mask
    """Those that cannot be read."""


def read_whole(store: Store, chunk: Chunk) -> bytes | Damage:
    key, every_slot = keys.chunk(chunk.name), np.ones(chunk.slots, bool)
    try:
        data = store.get(key)
    except NotFoundError:
        return Damage("is missing", every_slot)
    size = chunk.stored_bytes
    record = data[chunk.index_offset : size]
    if records.checksum(record) != chunk.index_checksum:
        return Damage("is cut short" if len(data) < size else "has a damaged index", every_slot)
    try:
        index = records.unpack(record, partial(ChunkIndex.from_record, store, key), key)
    except CorruptionError:
        return Damage("has a malformed index", every_slot)
    if len(blocks := index.damaged_blocks(memoryview(data))):
        starts, stops, _ = replace(index, gone=None).extents(np.arange(chunk.slots))
        begun = index.block_offsets[blocks].searchsorted(stops)
        ended = index.block_offsets[blocks + 1].searchsorted(starts, "right")
        return Damage("fails its checksum", (begun > ended) & (stops > starts))
    return data if len(data) == size else Damage("has bytes past its end", ~every_slot)
