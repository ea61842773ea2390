"""FFCV. It encodes photos anew, here at the source's quality, and crops with its own decoder."""

import os
from dataclasses import dataclass

import numpy as np
import simplejpeg
import torch
from ffcv.fields import BytesField, IntField, RGBImageField, decoders
from ffcv.loader import Loader, OrderOption
from ffcv.transforms import ToTensor
from ffcv.writer import DatasetWriter

from benchmarks.sources import Source
from benchmarks.workloads import BATCH_SIZE, CORES, CROP_SIZE


@dataclass
class Rows:
    source: Source

    def __len__(self):
        return self.source.size

    def __getitem__(self, row):
        sample, label = self.source.row(row)
        if self.source.kind == "tokens":
            return sample.view(np.uint8), label, len(sample)
        return simplejpeg.decode_jpeg(sample) if self.source.kind == "photos" else sample, label


def write(source, path):
    if source.kind == "photos":
        fields = {"x": RGBImageField("jpg", jpeg_quality=source.quality), "y": IntField()}
    elif source.kind == "small":
        fields = {"x": RGBImageField("raw"), "y": IntField()}
    else:
        fields = {"x": BytesField(), "y": IntField(), "length": IntField()}
    os.makedirs(path)
    writer = DatasetWriter(f"{path}/data.beton", fields, num_workers=CORES)
    writer.from_indexed_dataset(Rows(source))


@dataclass
class Batches:
    kind: str
    loader: Loader

    def __iter__(self):
        for samples, labels, *lengths in self.loader:
            if self.kind == "photos":
                samples = samples.permute(0, 3, 1, 2)
            elif self.kind == "tokens":
                samples = pad(samples.numpy().view(np.int32), lengths[0].numpy())
            yield {"x": samples, "y": labels.ravel()}


def pad(tokens: np.ndarray, lengths: np.ndarray) -> torch.Tensor:
    """FFCV has no ragged field: each row is as wide as the widest, and ends in stale bytes."""
    width = lengths.max()
    return torch.from_numpy(tokens[:, :width] * (np.arange(width) < lengths))


def loader(source, url, workers):
    sample_decoders = {
        "photos": decoders.RandomResizedCropRGBImageDecoder((CROP_SIZE, CROP_SIZE)),
        "small": decoders.SimpleRGBImageDecoder(),
        "tokens": decoders.BytesDecoder(),
    }
    fields = {"x": sample_decoders[source.kind], "y": decoders.IntDecoder()}
    if source.kind == "tokens":
        fields["length"] = decoders.IntDecoder()
    batches = Loader(
        f"{url}/data.beton",
        BATCH_SIZE,
        num_workers=workers,
        order=OrderOption.RANDOM,
        os_cache=True,
        drop_last=False,
        pipelines={name: [decoder, ToTensor()] for name, decoder in fields.items()},
    )
    return Batches(source.kind, batches)
