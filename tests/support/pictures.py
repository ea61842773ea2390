"""Small picture files, made on the spot."""

import io

import numpy as np
from PIL import Image


def smooth_picture(height, width, seed=0, channels=3):
    """Random, but with the gentle gradients that survive JPEG."""
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 5, channels), np.uint8)
    bands = [Image.fromarray(band).resize((width, height), Image.BICUBIC) for band in coarse.T]
    return np.stack(bands, axis=2)


def file_of(picture, file_format="JPEG", orientation=None, **options):
    if isinstance(picture, np.ndarray):
        picture = Image.fromarray(picture[:, :, 0] if picture.shape[2:] == (1,) else picture)
    if orientation is not None:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    out = io.BytesIO()
    picture.save(out, file_format, **options)
    return out.getvalue()
