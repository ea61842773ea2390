"""Deep Lake 4: a query in random order, on a pool of threads, which beats its `pytorch()`."""

import os

import deeplake
from deeplake import types

from benchmarks.batching import ThreadedLoader
from benchmarks.collate import collate_columns
from benchmarks.workloads import BATCH_SIZE

SAMPLE_TYPES = {
    "photos": types.Bytes(),  # faster than an Image column, which it decodes itself
    "small": types.Array("uint8", shape=[32, 32, 3]),
    "tokens": types.Array("int32", dimensions=1),
}


def write(source, path):
    ds = deeplake.create(path)
    ds.add_column("x", SAMPLE_TYPES[source.kind])
    ds.add_column("y", types.Int64())
    for samples, labels in source.columns():
        ds.append({"x": samples, "y": labels})
    ds.commit()


def open_dataset(url):
    if not url.startswith("s3://"):
        return deeplake.open_read_only(url)
    names = ["aws_access_key_id", "aws_secret_access_key", "aws_region"]
    creds = {name: os.environ[name.upper()] for name in names}
    return deeplake.open_read_only(url, creds | {"endpoint_url": os.environ["AWS_ENDPOINT_URL"]})


def loader(source, url, threads):
    ds = open_dataset(url)
    return ThreadedLoader(
        lambda: ds.query("SELECT * ORDER BY RANDOM()").batches(BATCH_SIZE),
        lambda columns: collate_columns(source.kind, columns["x"], columns["y"]),
        threads,
    )


def row_reader(source, path):
    ds = open_dataset(path)
    samples, labels = ds["x"], ds["y"]
    return lambda row, kept_open=ds: (samples[row], labels[row])
