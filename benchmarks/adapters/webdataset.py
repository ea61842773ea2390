"""WebDataset: tar shards in random order and a shuffle buffer. It streams them with curl."""

import math
import os
from functools import partial

import webdataset

from benchmarks.batching import data_loader
from benchmarks.collate import collate

SHARDS, BUFFERED_ROWS = 20, 1000


def write(source, path):
    os.makedirs(path)
    shard_rows = math.ceil(source.size / SHARDS)
    with webdataset.ShardWriter(f"{path}/%02d.tar", maxcount=shard_rows, verbose=0) as writer:
        for row, (sample, label) in enumerate(source.rows()):
            writer.write({"__key__": f"{row:06d}", "bin": bytes(sample), "cls": label})


def loader(source, url, workers):
    if url.startswith("s3://"):
        url = f"{os.environ['AWS_ENDPOINT_URL']}/{url.removeprefix('s3://')}"
    shards = [f"{url}/{shard:02d}.tar" for shard in range(SHARDS)]
    ds = webdataset.WebDataset(shards, shardshuffle=SHARDS).shuffle(BUFFERED_ROWS)
    rows = ds.map(lambda row: (row["bin"], int(row["cls"])))
    return data_loader(rows, min(workers, SHARDS), partial(collate, source.kind))
