"""LitData, with samples stored as bytes."""

import os
import tempfile
from functools import partial

import litdata
from litdata.streaming import downloader

from benchmarks.batching import data_loader
from benchmarks.collate import collate
from benchmarks.workloads import CORES

# It does not pass this option on to its S3 client, and the server here speaks plain HTTP.
downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True


def stored_row(source, row):
    sample, label = source.row(row)
    return {"x": bytes(sample), "y": label}


def write(source, path, mb=64):
    litdata.optimize(
        partial(stored_row, source),
        list(range(source.size)),
        path,
        chunk_bytes=f"{mb}MB",
        num_workers=CORES,
        start_method="fork",
        reorder_files=False,
        keep_data_ordered=True,
        verbose=False,
    )


def loader(source, url, workers):
    remote = {}
    if url.startswith("s3://"):
        storage_options = {
            "endpoint_url": os.environ["AWS_ENDPOINT_URL"],
            "aws_access_key_id": os.environ["AWS_ACCESS_KEY_ID"],
            "aws_secret_access_key": os.environ["AWS_SECRET_ACCESS_KEY"],
            "region_name": os.environ["AWS_REGION"],
        }
        cache = tempfile.mkdtemp()
        remote = {"cache_dir": cache, "storage_options": storage_options, "max_pre_download": 4}
    ds = litdata.StreamingDataset(url, shuffle=True, **remote)
    return data_loader(ds, workers, partial(collate, source.kind), litdata.StreamingDataLoader)


def row_reader(source, path):
    ds = litdata.StreamingDataset(path, batch_decode=0)  # or it decodes the row's neighbours too
    return lambda row: tuple(ds[row].values())
