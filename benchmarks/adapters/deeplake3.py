"""Deep Lake 3 with its open loader. The faster one needs an account."""

import os
from contextlib import contextmanager

import deeplake
import numpy as np
import torch
from deeplake.core.sample import Sample

from benchmarks.collate import collate_columns, crop_with_opencv
from benchmarks.workloads import BATCH_SIZE, CROP_SIZE

TENSOR_OPTIONS = {
    "photos": {"htype": "image", "sample_compression": "jpeg"},
    "small": {"dtype": "uint8"},
    "tokens": {"dtype": "int32"},
}


@contextmanager
def create(path, kind):
    with deeplake.empty(path, verbose=False) as ds:
        ds.create_tensor("x", **TENSOR_OPTIONS[kind])
        ds.create_tensor("y", htype="class_label")
        yield ds


def write(source, path):
    with create(path, source.kind) as ds:
        for samples, labels in source.columns():
            if source.kind == "photos":
                samples = [Sample(buffer=jpeg, compression="jpeg") for jpeg in samples]
            ds.x.extend(samples)
            ds.y.extend(np.array(labels, np.uint32))


def open_dataset(url):
    creds = None
    if url.startswith("s3://"):
        names = ["aws_access_key_id", "aws_secret_access_key", "aws_region"]
        creds = {name: os.environ[name.upper()] for name in names}
        creds["endpoint_url"] = os.environ["AWS_ENDPOINT_URL"]
    return deeplake.load(url, read_only=True, creds=creds, verbose=False)


def loader(source, url, workers):
    def collate(rows):
        samples, labels = [np.asarray(row["x"]) for row in rows], [int(row["y"][0]) for row in rows]
        if source.kind != "photos":
            return collate_columns(source.kind, samples, labels)
        photos = torch.from_numpy(np.stack(samples)).permute(0, 3, 1, 2)
        return {"x": photos, "y": torch.tensor(labels)}

    # It collates in the main process, so photos are decoded by a transform, which workers run.
    decoding = {"decode_method": {"x": "tobytes"}, "transform": crop_row}
    return open_dataset(url).pytorch(
        batch_size=BATCH_SIZE,
        num_workers=workers,
        shuffle=True,
        tensors=["x", "y"],
        return_index=False,
        collate_fn=collate,
        **(decoding if source.kind == "photos" else {}),
    )


def crop_row(row):
    crop = np.empty((CROP_SIZE, CROP_SIZE, 3), np.uint8)
    crop_with_opencv(row["x"], crop)
    return {"x": crop, "y": row["y"]}


def row_reader(source, path):
    ds = open_dataset(path)
    samples, labels = ds.x, ds.y
    if source.kind == "photos":
        return lambda row: (samples[row].tobytes(), labels[row].numpy()[0])
    return lambda row: (samples[row].numpy(), labels[row].numpy()[0])


@contextmanager
def appender(path):
    with create(path, "tokens") as ds:
        yield ds.append
