"""Image files to upright `(H, W, C)` arrays in their own bit depth."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from tsf.errors import DecodeError
from tsf.htypes import jpeg
from tsf.htypes.casting import storable_dtype
from tsf.htypes.file import format_of
from tsf.htypes.htype import Shape
from tsf.storage import Bytes

MAX_PIXELS = 178_956_970  # Where Pillow, too, refuses.

_ORIENTATION_TAG, _BITS_TAG = 0x0112, 0x0102
_SIDEWAYS = (5, 6, 7, 8)
_GRAY_DTYPES = {"I": "<i4", "F": "<f4", **dict.fromkeys(["I;16", "I;16L", "I;16B", "I;16N"], "<u2")}


def describe(data: Bytes) -> tuple[Shape, np.dtype[Any]]:
    """The shape and dtype that `decode` will give, from the header alone where that can be."""
    kind = format_of(data)
    if kind == "npy":
        array = decode(data)
        return array.shape, array.dtype
    if kind == "jpeg":
        header = jpeg.read_header(data)
        height, width, orientation = header.height, header.width, header.orientation
        channels, dtype = min(header.components, 3), "u1"
    else:
        with _opened(data) as picture:
            (width, height), orientation = picture.size, _orientation(picture)
            mode = _plain_mode(picture)
            channels, dtype = PIL.Image.getmodebands(mode), _GRAY_DTYPES.get(mode, "u1")
            if deep_channels := _deep_channels(picture, data):
                channels, dtype = deep_channels, "<u2"
    if height * width > MAX_PIXELS:
        raise DecodeError(f"{width} by {height} is over the limit of {MAX_PIXELS:,} pixels.")
    shape = (width, height, channels) if orientation in _SIDEWAYS else (height, width, channels)
    return shape, np.dtype(dtype)


def decode(data: Bytes, rows: int | None = None) -> NDArray[Any]:
    """If only the top `rows` are wanted, the picture may come back without those below."""
    kind = format_of(data)
    if kind == "npy":
        return _decode_npy(data)
    if kind == "jpeg":
        header = jpeg.read_header(data)
        pixels = jpeg.decode(data, header, rows if header.orientation == 1 else None)
        if pixels is None:
            with _opened(data) as picture:
                pixels = _pixels(picture)
        return _upright(pixels, header.orientation)
    with _opened(data) as picture:
        channels = _deep_channels(picture, data)
        orientation = _orientation(picture)
        return _upright(_decode_deep(data, channels) if channels else _pixels(picture), orientation)


def from_pil(picture: PIL.Image.Image) -> NDArray[Any]:
    with _pillow_errors():
        picture.load()
        return _upright(_pixels(picture), picture.getexif().get(_ORIENTATION_TAG, 1))


@contextmanager
def _pillow_errors() -> Iterator[None]:
    try:
        yield
    except PIL.UnidentifiedImageError:
        raise DecodeError("The file is not an image in a form that tsf reads.") from None
    except PIL.Image.DecompressionBombError:
        raise DecodeError(f"The image is over the limit of {MAX_PIXELS:,} pixels.") from None
    except DecodeError:
        raise
    except (OSError, ValueError, SyntaxError, EOFError, struct.error) as error:
        raise DecodeError(f"The image is damaged: {error}.") from error


@contextmanager
def _opened(data: Bytes) -> Iterator[PIL.Image.Image]:
    kind = format_of(data)
    if kind is None:
        raise DecodeError("The file is not a JPEG, PNG, WebP, TIFF, BMP or GIF image.")
    with _pillow_errors(), PIL.Image.open(io.BytesIO(data), formats=[kind.upper()]) as picture:
        yield picture


def _orientation(picture: PIL.Image.Image) -> int:
    if picture.format == "TIFF":  # Pillow and OpenCV turn these themselves.
        return 1
    # A PNG's own getexif() decodes the picture to look beyond it, which costs too much here.
    return int(PIL.Image.Image.getexif(picture).get(_ORIENTATION_TAG, 1))


def _plain_mode(picture: PIL.Image.Image) -> str:
    if picture.mode in ("L", "LA", "RGB", "RGBA", *_GRAY_DTYPES):
        return picture.mode
    if picture.mode == "1":
        return "L"
    return "RGBA" if picture.has_transparency_data else "RGB"


def _pixels(picture: PIL.Image.Image) -> NDArray[Any]:
    mode = _plain_mode(picture)
    plain = picture if mode == picture.mode else picture.convert(mode)
    return np.atleast_3d(np.array(plain, _GRAY_DTYPES.get(mode, "u1")))


def _deep_channels(picture: PIL.Image.Image, data: Bytes) -> int | None:
    """The channels of a 16-bit picture that Pillow would cut to 8 bits; otherwise None."""
    if picture.format == "PNG" and data[24] == 16:
        return {2: 3, 4: 2, 6: 4}.get(data[25])
    if picture.format == "TIFF" and 16 in getattr(picture, "tag_v2", {}).get(_BITS_TAG, ()):
        if picture.mode == "CMYK":
            raise DecodeError("16-bit CMYK images are not supported.")
        return {"RGB": 3, "RGBA": 4}.get(picture.mode)
    return None


def _decode_deep(data: Bytes, channels: int) -> NDArray[Any]:
    import cv2

    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise DecodeError("The image is damaged.")
    return np.take(pixels, {2: [0, 3], 3: [2, 1, 0], 4: [2, 1, 0, 3]}[channels], axis=2)


def _decode_npy(data: Bytes) -> NDArray[Any]:
    try:
        array: NDArray[Any] = np.load(io.BytesIO(data), allow_pickle=False)
    except (ValueError, EOFError, MemoryError) as error:
        raise DecodeError(f"The NumPy file is damaged: {error}.") from error
    if array.ndim not in (2, 3) or array.dtype.kind not in "biuf":
        raise DecodeError(f"An array of {array.dtype} in the shape {array.shape} is no image.")
    return np.ascontiguousarray(np.atleast_3d(array), storable_dtype(array.dtype))


def _upright(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    if orientation in _SIDEWAYS:
        pixels = pixels.transpose(1, 0, 2)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)
