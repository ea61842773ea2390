"""Takes erased rows' vectors, terms and keys out of a segment, which stays in use."""

import numpy as np

from tsf.chunk_encoder.blanking import Slots
from tsf.chunk_encoder.chunk import Chunk, ChunkIndex
from tsf.chunk_encoder.open_chunk import AnyChunk
from tsf.chunk_encoder.reader import Erasures, Reader
from tsf.chunk_encoder.records import offsets_of
from tsf.table import vector_codes
from tsf.table.segment import Entries, Segment, store_chunk


def purged(reader: Reader, segment: Segment, erasures: Erasures) -> dict[bytes, Chunk]:
    """New stand-ins for those chunks that hold anything of the erased rows.

    A bucket's centre is the mean of its vectors, and may be just one of them: it is made anew.
    """
    entry = np.dtype([("id", "<i8"), ("rest", f"V{segment.entry_bytes - 8}")])
    if segment.centres:
        entry = vector_codes.entry_type(segment.entry_bytes - vector_codes.HEADER_BYTES)

    def slots_of(chunk: AnyChunk) -> Slots:
        assert isinstance(chunk, Chunk)
        return Slots(reader.index(erasures.current(chunk)), chunk.slots)

    made: dict[bytes, Chunk] = {}
    centres: list[Entries] = []
    for chunk in segment.chunks:
        slots = slots_of(chunk)
        assert isinstance(slots.index, ChunkIndex)
        entries = np.frombuffer(slots.stream(), entry)
        kept = ~erasures.rows.holds(entries["id"])
        edges = offsets_of(kept.astype(np.int64))[np.append(0, slots.stops) // entry.itemsize]
        if not kept.all():
            entries = entries[kept]
            made[chunk.name] = store_chunk(reader.store, entries, np.diff(edges), slots.index.codec)
        if segment.centres:
            centres += map(vector_codes.centre_of, np.split(entries, edges[1:-1]))
    if segment.centres:
        table = np.concatenate(centres)
        if table.tobytes() != slots_of(segment.centres).stream():
            counts = np.array([len(table)])
            made[segment.centres.name] = store_chunk(reader.store, table, counts, None)
    return made
