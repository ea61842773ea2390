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


class Versions:
    """It has no diff."""

    def __init__(self, path, labels):
        self.path, self.ds = path, deeplake.create(path)
        self.ds.add_column("y", types.Int64())
        self.ds.append({"y": labels})
        self.ds.commit()
        self.first = self.ds.version

    def commit(self, label):
        self.ds.append({"y": [label]})
        self.ds.commit()

    def open(self):
        self.opened = deeplake.open(self.path)
        return len(self.opened)

    def checkout(self):
        return len(self.opened.history[self.first].open())

    def diverge(self, branch, theirs, ours):
        self.ds = deeplake.open(self.path)
        for ds, rows in (self.ds.branch(branch).open(), theirs), (self.ds, ours):
            for row in rows:
                ds["y"][row] = -1
            ds.commit()

    def merge(self, branch):
        self.opened.merge(branch)

    def label(self, row):
        return self.opened["y"][row]
