"""Vector search beside the scan and Lance; text search; and a key lookup on a cold S3 dataset."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np

import tsf
from benchmarks import environments, isolation, report, slow_s3
from benchmarks.runner import BUCKETS
from benchmarks.studies import embeddings, in_fresh_process

K, RECALL, SPEED_UP, MOST_REQUESTS = 10, 0.95, 10, 5
EFFORTS = (0.5, 1, 2)
SCANS, LATENCY_MS = 5, 20


def run(rows: int = 200_000, queries: int = 200, keys: int = 2_000_000) -> str:
    asked, vectors = np.split(embeddings.made_so_far()[: queries + rows], [queries])
    if not len(vectors):
        return f"Skipped: first run `python -m {embeddings.__name__}`, which takes ten minutes.\n"
    folder = BUCKETS / "study-searching"
    shutil.rmtree(folder, ignore_errors=True)
    truth = np.argpartition(asked @ vectors.T, -K, axis=1)[:, -K:].copy()
    origin = (
        f"{len(vectors):,} vectors of {embeddings.WIDTH} dimensions: all-MiniLM-L6-v2's (8-bit "
        "ONNX) embeddings of sentences from installed packages' docstrings. "
        f"The {queries} queries are embeddings of further sentences, which are not stored. "
        "Times are medians, one query at a time, on local disk with warm caches."
    )
    parts = [
        origin,
        vector_report(folder, vectors, asked, truth),
        text_report(folder / "text", embeddings.sentences()[:rows]),
        cold_report(folder, asked[0], keys),
    ]
    shutil.rmtree(folder)
    return "\n\n".join(part.strip() for part in parts) + "\n"


def timed(search, queries) -> tuple[list, float]:
    """What it found for each query, and the median time in milliseconds."""
    found, times = [], []
    for query in queries:
        start = perf_counter()
        found.append(search(query))
        times.append(perf_counter() - start)
    return found, 1000 * median(times)


def recall_of(found, truth) -> float:
    return float(np.mean([len(set(f) & set(t)) / K for f, t in zip(found, truth, strict=True)]))


def indexed(folder: Path, name: str, values, kind: str) -> tuple[tsf.Dataset, float]:
    """A fresh handle, and how many seconds the index took."""
    with tsf.create(folder) as ds:
        ds.extend({name: values})
    start = perf_counter()
    with ds:
        ds.create_index(name, kind=kind)
    return tsf.open(folder, read_only=True), perf_counter() - start


def vector_report(folder: Path, vectors, asked, truth) -> str:
    ds, build_s = indexed(folder / "vectors", "emb", vectors, "cosine")

    def measured(queries, **options) -> tuple[float, float]:
        found, ms = timed(lambda query: ds.search("emb", query, K, **options).indices, queries)
        return recall_of(found, truth[: len(found)]), ms

    scan = measured(asked[:SCANS], exact=True)
    measured(asked)  # It warms the caches, as Lance's first pass does.
    ours = {effort: measured(asked, effort=effort) for effort in EFFORTS}
    recall, ms = ours[1]
    lines = [["tsf, scan", "", *scan]]
    lines += [[f"tsf, `effort={e}`", f"{build_s:.1f}", *figures] for e, figures in ours.items()]
    complaint = environments.complaint("lance") or (
        None if isolation.is_available() else isolation.UNAVAILABLE
    )
    lines += [] if complaint else lance_lines(folder, vectors, asked, truth, recall)
    cells = [[*names, f"{r:.3f}", f"{t:.2f}", f"{scan[1] / t:.1f}"] for *names, r, t in lines]
    header = ["Search", "Build, s", f"Recall@{K}", "ms", "Times the scan's speed"]
    return (
        report.table([header, *cells])
        + f"\nAt the defaults, recall is {recall:.3f} (target: {RECALL} or more), at "
        f"{scan[1] / ms:.1f} times the scan's speed (target: {SPEED_UP} or more). "
        + (
            f"Lance {complaint}."
            if complaint
            else "Lance is at the quickest setting tried that has that recall, if one does; tsf "
            f"has {lines[-1][-1] / ms:.2f} times its speed."
        )
    )


def lance_lines(folder: Path, vectors, asked, truth, recall: float) -> list[list]:
    np.savez(folder / "given.npz", vectors=vectors, queries=asked, truth=truth)
    script = Path(__file__).with_name("searching_lance.py")
    command = [str(environments.python_for("lance")), "-P", str(script), str(folder), str(recall)]
    with tempfile.TemporaryDirectory() as home:
        done = subprocess.run(
            isolation.in_namespace(*command),
            env=isolation.bare_environment(Path(home)),
            stdout=subprocess.PIPE,
            check=True,
        )
    return json.loads(done.stdout)


def text_report(folder: Path, texts: list[str]) -> str:
    ds, build_s = indexed(folder, "text", texts, "text")
    asked = [" ".join(text.split()[1:4]) for text in texts[:50]]
    found, ms = timed(lambda words: ds.search("text", words).indices.tolist(), asked)
    truth, scan_ms = timed(lambda w: ds.search("text", w, exact=True).indices.tolist(), asked[:2])
    assert found[:2] == truth
    return (
        f"BM25 over {len(texts):,} of the sentences, three words a query: built in "
        f"{build_s:.1f} s, {ms:.1f} ms with the index and {scan_ms:,.0f} ms without."
    )


def cold_report(folder: Path, query, count: int) -> str:
    names = [f"photos/{number:x}.jpg" for number in range(count)]
    ds, _ = indexed(folder / "keys", "key", names, "key")
    place, row = f"s3://{folder.relative_to(BUCKETS)}", count * 2 // 3
    key = names[row]
    lines = [[f"Cold, from S3 at {LATENCY_MS} ms", "Requests after opening", "MB", "ms", "Target"]]
    with slow_s3.serve(BUCKETS, LATENCY_MS) as endpoint:

        def look_up(case: str) -> None:
            ids, *cost = in_fresh_process(cold, endpoint, f"{place}/keys", "lookup", "key", key)
            assert ids == ds[[row]].row_ids.tolist()
            lines.append([case, *cost, f"{MOST_REQUESTS} requests at most"])

        look_up(f"One key of {count:,}")
        with tsf.open(ds.url) as writer:
            writer.extend({"key": [f"later/{number}.jpg" for number in range(1000)]})
            writer.delete_rows(slice(0, count // 2, count // 200))
        look_up("After 1,000 appends and 100 deletes")
        with writer:
            writer.create_index("key")
        look_up("After the index has caught up")
        _, *cost = in_fresh_process(cold, endpoint, f"{place}/vectors", "search", "emb", query)
        lines.append([f"The {K} nearest vectors", *cost, ""])
    return report.table(lines)


def cold(endpoint: str, url: str, method: str, name: str, asked) -> list:
    environment = isolation.s3_environment(endpoint)
    os.environ.clear()
    os.environ.update(environment)
    ds = tsf.open(url, read_only=True)
    before = slow_s3.traffic(endpoint)
    (ids,), ms = timed(lambda value: getattr(ds, method)(name, value).row_ids.tolist(), [asked])
    used = {what: total - before[what] for what, total in slow_s3.traffic(endpoint).items()}
    return [ids, f"{used['requests']:.0f}", f"{used['fetched_mb']:.2f}", f"{ms:.0f}"]
