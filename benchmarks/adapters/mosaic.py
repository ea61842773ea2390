"""Mosaic's StreamingDataset, with samples stored as bytes."""

import tempfile
from functools import partial
from operator import itemgetter

import streaming
from streaming.base.util import clean_stale_shared_memory

from benchmarks.batching import data_loader
from benchmarks.collate import collate
from benchmarks.workloads import BATCH_SIZE


def write(source, path, mb=64):
    columns = {"x": "bytes", "y": "int"}
    with streaming.MDSWriter(out=path, columns=columns, size_limit=f"{mb}mb") as writer:
        for sample, label in source.rows():
            writer.write({"x": bytes(sample), "y": label})


def open_dataset(url, **options):
    clean_stale_shared_memory()  # what the last trial left
    where = {"remote": url, "local": tempfile.mkdtemp()} if "://" in url else {"local": url}
    return streaming.StreamingDataset(batch_size=BATCH_SIZE, **where, **options)


def loader(source, url, workers):
    ds = open_dataset(url, shuffle=True)
    for stream in ds.streams:
        # Or forked workers share the connection that fetched the index, and shards arrive corrupt.
        stream._downloader.clean_up()
    return data_loader(ds, workers, partial(collate, source.kind))


def row_reader(source, path):
    ds, sample_and_label = open_dataset(path), itemgetter("x", "y")
    return lambda row: sample_and_label(ds[row])
