"""Lance: `take` over a true permutation, on a pool of threads."""

import lance
import numpy as np
import pyarrow as pa

from benchmarks.batching import ThreadedLoader
from benchmarks.collate import collate_columns
from benchmarks.workloads import BATCH_SIZE

SAMPLE_TYPES = {"photos": pa.binary(), "small": pa.binary(32 * 32 * 3), "tokens": pa.binary()}

# pyarrow imports more of itself, and pandas if it is there, at its first conversion.
pa.array([0]).to_numpy()


def write(source, path):
    schema = pa.schema({"x": SAMPLE_TYPES[source.kind], "y": pa.int64()})
    batches = (
        pa.record_batch([list(map(bytes, samples)), labels], schema=schema)
        for samples, labels in source.columns()
    )
    lance.write_dataset(pa.RecordBatchReader.from_batches(schema, batches), path)


def loader(source, url, threads):
    ds = lance.dataset(url)  # it finds the endpoint and the credentials in the environment

    def plan():
        order = np.random.default_rng().permutation(source.size).tolist()
        return (order[start : start + BATCH_SIZE] for start in range(0, source.size, BATCH_SIZE))

    def make_batch(rows):
        table = ds.take(rows)
        return collate_columns(source.kind, table["x"].to_pylist(), table["y"].to_numpy())

    return ThreadedLoader(plan, make_batch, threads)


def row_reader(source, path):
    ds = lance.dataset(path)
    return lambda row: [column[0].as_py() for column in ds.take([row]).columns]
