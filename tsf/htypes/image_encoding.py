"""`(H, W, C)` arrays to image files."""

import io
from typing import Any

import numpy as np
import PIL.Image
import simplejpeg
from numpy.typing import NDArray

from tsf.errors import SchemaError

FORMATS = ("png", "jpeg", "webp", "npy")

_JPEG_QUALITY = 95
_MOST_PNG_PIXELS = 1 << 26
_LONGEST_SIDE = {"jpeg": 65_500, "webp": 16_383, "png": 1_000_000}


def encode(pixels: NDArray[Any], file_format: str | None) -> bytes:
    """Only `"jpeg"` loses anything. What a lossless format cannot hold becomes a NumPy file."""
    file_format = file_format or "png"
    height, width, channels = pixels.shape
    fits = pixels.size > 0 and max(height, width) <= _LONGEST_SIDE.get(file_format, 0)
    fits = fits and height * width <= _MOST_PNG_PIXELS
    if file_format == "jpeg":
        if not fits or pixels.dtype != np.uint8 or channels not in (1, 3):
            raise SchemaError(
                f"JPEG cannot hold {pixels.dtype} pixels in the shape {pixels.shape}. "
                "Leave sample_compression out to store them losslessly."
            )
        colorspace = "GRAY" if channels == 1 else "RGB"
        contiguous = np.ascontiguousarray(pixels)
        return bytes(simplejpeg.encode_jpeg(contiguous, _JPEG_QUALITY, colorspace, fastdct=False))
    out = io.BytesIO()
    if fits and file_format == "webp" and pixels.dtype == np.uint8 and channels == 3:
        PIL.Image.fromarray(pixels).save(out, "WEBP", lossless=True)
    elif fits and pixels.dtype in (np.uint8, np.uint16) and channels in (1, 3, 4):
        return _encode_png(pixels)
    elif fits and pixels.dtype == np.uint8 and channels == 2:
        PIL.Image.fromarray(pixels).save(out, "PNG")
    else:
        np.save(out, pixels, allow_pickle=False)
    return out.getvalue()


def _encode_png(pixels: NDArray[Any]) -> bytes:
    """OpenCV is several times faster at this than Pillow, and keeps 16-bit colour."""
    import cv2

    order = {1: [0], 3: [2, 1, 0], 4: [2, 1, 0, 3]}[pixels.shape[2]]
    return cv2.imencode(".png", np.take(pixels, order, axis=2))[1].tobytes()
