"""Stored bytes to batches, for contenders that leave decoding to their user.

It is as fast as plain Python makes it, so that a comparison is of storage and loading.
"""

import io
import math
import random

import cv2
import numpy as np
import simplejpeg
import torch
from PIL import Image

from benchmarks.workloads import CROP_SIZE

cv2.setNumThreads(0)  # the loader's workers are the parallelism


def collate(kind: str, rows: list, pillow: bool = False) -> dict:
    """A row is a sample and a label, as a pair or as {"x", "y"}."""
    if isinstance(rows[0], dict):
        rows = [(row["x"], row["y"]) for row in rows]
    samples, labels = zip(*rows, strict=True)
    return collate_columns(kind, samples, labels, pillow)


def collate_columns(kind: str, samples, labels, pillow: bool = False) -> dict:
    if kind == "photos":
        x = stack_photos(samples, crop_with_pillow if pillow else crop_with_opencv)
    elif kind == "tokens":
        x = pad_tokens(samples)
    elif isinstance(samples[0], np.ndarray):
        x = np.asarray(samples)
    else:
        x = np.frombuffer(bytearray().join(samples), np.uint8).reshape(-1, 32, 32, 3)
    return {"x": torch.from_numpy(x), "y": torch.from_numpy(np.array(labels, np.int64).ravel())}


def stack_photos(jpegs, crop) -> np.ndarray:
    """(N, 3, H, W), as a view of channels-last memory, which costs no copy."""
    batch = np.empty((len(jpegs), CROP_SIZE, CROP_SIZE, 3), np.uint8)
    for jpeg, out in zip(jpegs, batch, strict=True):
        crop(jpeg, out)
    return batch.transpose(0, 3, 1, 2)


def crop_with_opencv(jpeg: bytes, out: np.ndarray) -> None:
    """simplejpeg, then OpenCV's linear resize, which does not antialias."""
    image = simplejpeg.decode_jpeg(jpeg)
    left, top, right, bottom = random_box(image.shape[1], image.shape[0])
    crop = image[top:bottom, left:right]
    cv2.resize(crop, (CROP_SIZE, CROP_SIZE), dst=out, interpolation=cv2.INTER_LINEAR)


def crop_with_pillow(jpeg: bytes, out: np.ndarray) -> None:
    """The calls behind torchvision's ImageFolder and RandomResizedCrop, which antialias."""
    image = Image.open(io.BytesIO(jpeg)).convert("RGB")
    crop = image.crop(random_box(*image.size))
    out[:] = np.asarray(crop.resize((CROP_SIZE, CROP_SIZE), Image.Resampling.BILINEAR))


def random_box(width: int, height: int) -> tuple[int, int, int, int]:
    """ImageNet's crop, as left, top, right, bottom: 8 to 100% of the area, 3:4 to 4:3."""
    for _ in range(10):
        area = width * height * random.uniform(0.08, 1.0)
        aspect = (4 / 3) ** random.uniform(-1, 1)
        box_width, box_height = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if box_width <= width and box_height <= height:
            left, top = random.randint(0, width - box_width), random.randint(0, height - box_height)
            return left, top, left + box_width, top + box_height
    side = min(width, height)
    left, top = (width - side) // 2, (height - side) // 2
    return left, top, left + side, top + side


def pad_tokens(samples) -> np.ndarray:
    rows = [np.frombuffer(sample, np.int32) for sample in samples]
    batch = np.zeros((len(rows), max(map(len, rows))), np.int32)
    for row, out in zip(rows, batch, strict=True):
        out[: len(row)] = row
    return batch
