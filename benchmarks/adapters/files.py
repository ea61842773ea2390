"""One raw file a sample under torch's DataLoader; on S3, one GET a sample.

Paths and labels come from the row's number, so it pays for no listing.
"""

import os
from functools import cached_property, partial

import boto3
from torch.utils.data import Dataset

from benchmarks.batching import data_loader
from benchmarks.collate import collate
from benchmarks.sources import CLASSES


class Files(Dataset):
    def __init__(self, source, url):
        self.source = source
        self.url = url

    def __len__(self):
        return self.source.size

    def __getitem__(self, row):
        label = self.source.label(row)
        return self.read(f"{self.url}/{label}/{row}"), label

    def read(self, path):
        with open(path, "rb", buffering=0) as file:
            return file.read()


class S3Files(Files):
    def __init__(self, source, url):
        super().__init__(source, url)
        boto3.client("s3")  # loads the service's description once, for forked workers to share

    @cached_property
    def client(self):
        """Made on first use, so that each worker has its own."""
        return boto3.client("s3")

    def read(self, path):
        bucket, _, key = path.removeprefix("s3://").partition("/")
        return self.client.get_object(Bucket=bucket, Key=key)["Body"].read()


def write(source, path):
    for label in range(CLASSES):
        os.makedirs(f"{path}/{label}")
    for row, (sample, label) in enumerate(source.rows()):
        with open(f"{path}/{label}/{row}", "wb") as file:
            file.write(sample)


def loader(source, url, workers, pillow=False):
    files = S3Files(source, url) if url.startswith("s3://") else Files(source, url)
    return data_loader(files, workers, partial(collate, source.kind, pillow=pillow), shuffle=True)


def row_reader(source, path):
    return Files(source, path).__getitem__
