"""Filter, group-by and join beside DuckDB on Parquet, Lance and Deep Lake 4; and bounded memory."""

import json
import shutil
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path

import duckdb
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet

import tsf
from benchmarks import environments, isolation, report
from benchmarks.sources import BENCH_DIR
from benchmarks.studies import in_fresh_process
from benchmarks.studies.querying_peers import FILTER

FOLDER = BENCH_DIR / "querying"
TRIALS, PEER_SECONDS, VECTOR = 5, 15, 384
TOO_SLOW = f"over {PEER_SECONDS}"
PEERS = {"lance": "Lance", "deeplake4": "Deep Lake 4"}
CASES = {
    "filter": f"SELECT id FROM ds WHERE {FILTER}",
    "group by label": "SELECT label, count(*), avg(score) FROM ds GROUP BY label",
    "group by text": "SELECT camera, count(*), avg(score) FROM ds GROUP BY camera",
    "join": "SELECT label, avg(loss) FROM ds JOIN p ON id = row_key GROUP BY label",
}
HEAVY = {
    "filter": "SELECT * WHERE array_max(emb) > 0.99999",
    "nearest": "SELECT * ORDER BY cosine_similarity(emb, :q) DESC LIMIT 10",
    "group by": "SELECT array_argmax(emb) AS k, avg(array_mean(emb)) GROUP BY k",
}


def run(rows: int = 10_000_000, cap_bytes: int = 256_000_000) -> str:
    return f"{beside_peers(rows)}\n{under_a_cap(cap_bytes)}"


def beside_peers(rows: int) -> str:
    folder = made_once(FOLDER / f"table-{rows}", lambda folder: write_table(folder, rows))
    losses = pa.table({name: np.load(folder / f"{name}.npy") for name in ("row_key", "loss")})
    ds, database = tsf.open(folder / "tsf"), duckdb.connect()
    database.execute(f"CREATE VIEW ds AS FROM '{folder / 'table.parquet'}'")
    database.register("p", losses)
    lines = [["Statement", "tsf", "DuckDB on Parquet", "tsf / DuckDB (target: at most 2)"]]
    lines[0] += [*PEERS.values(), "Deep Lake 4 / tsf (target: over 1)"]
    for case, text in CASES.items():
        ours, theirs = [], []
        for _ in range(TRIALS):
            answer = timed(ours, ds.sql, text, p=losses)
            expected = timed(theirs, lambda text: database.sql(text).to_arrow_table(), text)
        for found, wanted in zip(in_order(answer), in_order(expected), strict=True):
            np.testing.assert_allclose(found, wanted)
        seconds = np.median(ours), np.median(theirs)
        peers = {peer: peer_seconds(peer, folder, case, len(expected)) for peer in PEERS}
        lines.append([case, *map(cell, seconds), f"{seconds[0] / seconds[1]:.2f}"])
        lines[-1] += [*map(cell, peers.values()), lead(peers["deeplake4"], seconds[0])]
    return (
        f"Seconds for {rows:,} rows, joined to a tenth as many. The median of {TRIALS}, and each "
        f"peer's best of up to 3.\n\n{report.table(lines)}"
    )


def cell(seconds: float | str) -> str:
    return seconds if isinstance(seconds, str) else f"{seconds:.3f}"


def lead(theirs: float | str, ours: float) -> str:
    if isinstance(theirs, str):
        return f"over {PEER_SECONDS / ours:.0f}" if theirs == TOO_SLOW else "-"
    return f"{theirs / ours:.1f}"


def timed(seconds: list[float], function: Callable, *arguments: object, **options: object):
    start = time.perf_counter()
    result = function(*arguments, **options)
    seconds.append(time.perf_counter() - start)
    return result


def in_order(table: pa.Table) -> list[np.ndarray]:
    """Its columns of numbers."""
    columns = (column.to_numpy() for column in table.sort_by(table.column_names[0]).columns)
    return [column for column in columns if column.dtype != object]


def made_once(folder: Path, write: Callable[[Path], None]) -> Path:
    if not (folder / "done").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        write(folder)
        (folder / "done").touch()
    return folder


def write_table(folder: Path, rows: int) -> None:
    rng = np.random.default_rng(7)
    columns = {
        "id": np.arange(rows),
        "label": rng.integers(0, 1000, rows),
        "score": rng.random(rows, np.float32),
        "camera": np.array([f"camera-{n}" for n in range(50)])[rng.integers(0, 50, rows)],
    }
    losses = {
        "row_key": rng.choice(rows, rows // 10, replace=False),
        "loss": rng.random(rows // 10),
    }
    for name, values in (columns | losses).items():
        np.save(folder / f"{name}.npy", values)
    pa.parquet.write_table(pa.table(columns), folder / "table.parquet")
    with tsf.create(folder / "tsf") as ds:
        for name, htype in zip(columns, ["generic", "class_label", "generic", "text"], strict=True):
            ds.create_tensor(name, htype=htype)
        ds.extend(columns | {"camera": columns["camera"].tolist()})


def peer_seconds(peer: str, folder: Path, case: str, rows: int) -> float | str:
    """Or why there are none."""
    if complaint := environments.complaint(peer):
        return complaint
    if not isolation.is_inside() and not isolation.is_available():
        return isolation.UNAVAILABLE
    if not (written := folder / f"{peer}.done").exists():
        for stale in folder.glob(f"{peer}*"):
            shutil.rmtree(stale)
        if isinstance(run_peer(peer, folder, "write", None), str):
            return "could not write"
        written.touch()
    runs = run_peer(peer, folder, case, PEER_SECONDS)
    if isinstance(runs, str):
        return runs
    seconds, found = min(runs)
    return seconds if found == rows else f"{found:,} rows, not {rows:,}"


def run_peer(peer: str, folder: Path, case: str, timeout: float | None) -> list | str:
    """Its runs, or why it finished none."""
    script = Path(__file__).with_name("querying_peers.py")
    command = [str(environments.python_for(peer)), "-P", str(script), peer, str(folder), case]
    command = command if isolation.is_inside() else isolation.in_namespace(*command)
    environment = isolation.bare_environment(folder / "home")
    with (folder / f"log-{peer}-{case}.txt").open("w") as log:
        try:
            done = subprocess.run(
                command, stdout=subprocess.PIPE, stderr=log, env=environment, timeout=timeout
            )
            printed, failure = done.stdout, done.returncode and "fails"
        except subprocess.TimeoutExpired as late:
            printed, failure = late.stdout or b"", TOO_SLOW
    runs = [json.loads(line) for line in printed.splitlines() if line.startswith(b"[")]
    return runs or failure or []


def under_a_cap(cap_bytes: int) -> str:
    rows = 10 * cap_bytes // (4 * VECTOR)
    folder = made_once(FOLDER / f"vectors-{rows}", lambda folder: write_vectors(folder, rows))
    lines = [["Statement", "Seconds", "Peak growth, MB", "Growth / cap (target: at most 1)"]]
    for case, text in HEAVY.items():
        seconds, growth = in_fresh_process(measure, folder / "tsf", text)
        lines.append([case, f"{seconds:.1f}", f"{growth / 1e6:.0f}", f"{growth / cap_bytes:.2f}"])
    return (
        f"Resident memory while a statement reads {10 * cap_bytes / 1e9:.2f} GB of vectors, ten "
        f"times a cap of {cap_bytes / 1e6:.0f} MB.\n\n{report.table(lines)}"
    )


def write_vectors(folder: Path, rows: int) -> None:
    rng = np.random.default_rng(8)
    with tsf.create(folder / "tsf") as ds:
        for start in range(0, rows, step := 20_000):
            ds.extend({"emb": rng.random((min(step, rows - start), VECTOR), np.float32)})


def measure(path: Path, text: str) -> tuple[float, int]:
    """A few rows come first, so that loading libraries is not counted."""
    ds, query = tsf.open(path), np.ones(VECTOR, np.float32)
    method = "sql" if "GROUP BY" in text else "query"
    getattr(ds[:10], method)(text, q=query)
    process, seconds = psutil.Process(), []
    sizes = [process.memory_info().rss] * 2

    def watch() -> None:
        while True:
            sizes[1] = max(sizes[1], process.memory_info().rss)
            time.sleep(0.005)

    threading.Thread(target=watch, daemon=True).start()
    timed(seconds, getattr(ds, method), text, q=query)
    return seconds[0], sizes[1] - sizes[0]
