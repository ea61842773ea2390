"""Finds the nearest vectors: by a scan, or in the nearest buckets of an index.

Codes only choose the candidates. Every score that is returned comes from the stored vector.
"""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from tsf.chunk_encoder.id_set import IdSet
from tsf.errors import SchemaError, ShapeError
from tsf.htypes.casting import as_array
from tsf.htypes.htype import Htype
from tsf.query.indexes import clustering, metrics
from tsf.query.indexes.scope import Hits, Scope, Scores, by_id
from tsf.table import vector_codes
from tsf.table.segment import Entries, Segment
from tsf.table.selection import Selection
from tsf.table.snapshot import Column

_DOUBT = 4 / math.sqrt(12)  # Four standard deviations of a rounding.
_SEEK_BYTES = {True: 256 << 10, False: 16 << 10}  # What a read costs, by whether it is remote.
_GROUP_BYTES = 8 << 20


def holds_vectors(htype: Htype) -> bool:
    return htype.name in ("embedding", "generic", "undecided") and htype.dtype.kind in "biuf"


def find(
    rows: Selection, column: Column, query: Any, k: int, metric: str, effort: float | None
) -> Hits:
    """With no `effort`, no index is used."""
    near = _query_vector(query, metric)
    scope = Scope(rows, column, metric if effort else None)
    if scope.coverage is None or effort is None:
        return _scanned(rows, column, near, k, metric)
    probe = _Probe(scope, near, k, metric, effort)
    exactly = scope.wanted(scope.coverage.pending)
    for unsettled in scope.reader.store.map(probe.candidates, scope.coverage.segments, 4):
        exactly |= unsettled
    candidates = scope.rows_of(exactly)
    return scope.placed(by_id(candidates, _scanned(candidates, column, near, k, metric)))


def _query_vector(query: Any, metric: str) -> Scores:
    given = as_array(query)
    if given.dtype.kind not in "biuf":
        raise SchemaError(
            f"Vectors are searched with a vector of numbers, not a {type(query).__name__}."
        )
    if given.ndim not in (1, 2) or not given.size or given.size != given.shape[-1]:
        raise ShapeError(f"The query must be one vector, but its shape is {given.shape}.")
    near = given.astype(np.float64).ravel()
    if not np.isfinite(near).all():
        raise SchemaError("The query holds NaN or an infinity.")
    if metric != "cosine":
        return near
    if not near.any():
        raise SchemaError("The query is all zeros, so it has no cosine with any vector.")
    return near / math.hypot(*near.tolist())


def _scanned(rows: Selection, column: Column, query: Scores, k: int, metric: str) -> Hits:
    best = Hits.joined([])
    for places, vectors in metrics.vectors_in(rows, column, len(query)):
        hits = Hits(places, metrics.exact_scores(vectors, query, metric))
        best = Hits.joined([best, hits.take(np.isfinite(hits.scores)).best(k)]).best(k)
    return best


class _Probe:
    def __init__(self, scope: Scope, query: Scores, k: int, metric: str, effort: float) -> None:
        self._scope, self._query, self._k, self._metric = scope, query, k, metric
        self._effort, self._entry = effort, vector_codes.entry_type(len(query))

    def candidates(self, covered: tuple[Segment, IdSet]) -> IdSet:
        """The wanted rows of a segment that may be among the best."""
        segment, scope, k = covered[0], self._scope, self._k
        wanted = scope.wanted(covered[1])
        if not wanted:
            return wanted
        reach = segment.facts["reach"] * math.sqrt(max(1, k / clustering.NEIGHBOURS))
        reach = max(self._effort * max(reach, clustering.LEAST_REACH), 4 * k)
        entries_to_read = min(1, reach / len(wanted)) * len(segment.ids)
        scan_bytes = len(wanted) * scope.column.mean_bytes
        scan_bytes += len(wanted.starts) * _SEEK_BYTES[scope.reader.store.remote]
        # If the lengths differ, the scan names a row that is at fault.
        if segment.entry_bytes != self._entry.itemsize:
            return wanted
        if scan_bytes <= entries_to_read * segment.entry_bytes:
            return wanted
        return self._best_of(self._nearest_entries(segment, wanted, reach))

    def _nearest_entries(self, segment: Segment, wanted: IdSet, reach: float) -> Iterator[Entries]:
        """Reads on until `reach` entries are of wanted rows, which a filter may keep far away."""
        reader = self._scope.reader
        centres = segment.read_centres(reader, self._entry)
        order = metrics.nearest_buckets(centres, self._query, self._metric)
        ends = np.cumsum(centres["id"][order])
        step = max(1, _GROUP_BYTES * len(order) // (segment.nbytes + 1))
        share, done, seen = len(wanted) / len(segment.ids), 0, 0
        while seen < reach and done < len(order):
            enough = (ends[done - 1] if done else 0) + (reach - seen) / share
            stop = min(len(order), int(ends.searchsorted(enough * (1.1 if done else 1))) + 1)
            buckets = segment.read(reader, order[done:stop], self._entry)
            while group := [bucket.data for bucket in islice(buckets, step)]:
                entries = np.frombuffer(b"".join(group), self._entry)
                if share < 1:
                    entries = entries.take(np.flatnonzero(wanted.holds(entries["id"])))
                seen += len(entries)
                yield entries
            done = stop

    def _best_of(self, groups: Iterator[Entries]) -> IdSet:
        """Those whose score may, for all that their codes tell, be as high as the k-th."""
        lows, highs, doubt = [], [], _DOUBT * math.hypot(*self._query.tolist())
        for entries in groups:
            scores = metrics.rough_scores(entries, self._query, self._metric)
            lows.append(Hits(entries["id"].copy(), scores - doubt * entries["scale"]))
            highs.append(Hits(lows[-1].rows, scores + doubt * entries["scale"]))
        bar, high = Hits.joined(lows).best(self._k).scores.min(initial=np.inf), Hits.joined(highs)
        return IdSet.of(high.rows[high.scores >= bar])
