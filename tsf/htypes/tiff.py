"""The TIFF files that Pillow would refuse, or turn into other numbers without a word."""

import io
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsf.errors import DecodeError
from tsf.storage import Bytes

_WHITE_IS_ZERO, _GRAY, _RGB, _PALETTE, _CMYK = 0, 1, 2, 3, 5
_UNSIGNED, _INTERLEAVED = 1, 1
_PREMULTIPLIED_ALPHA, _ALPHA = 1, 2
_ORIENTATION_TAG = 274

# What tifffile and its codecs raise for a damaged file.
_FAILURES = ValueError, RuntimeError, LookupError, TypeError, ArithmeticError, struct.error


class Header(NamedTuple):
    height: int
    width: int
    channels: int
    dtype: np.dtype[Any]
    orientation: int
    decoded_values: int
    """The most numbers that decoding holds in one array: the whole page, or a tile."""


def read_header(data: Bytes) -> Header | None:
    """Of the first page. None for an ordinary picture, which is Pillow's to read."""
    with _first_page(data) as page:
        if _suits_pillow(page):
            return None
        if page.dtype is None or page.dtype.kind not in "biuf":
            raise DecodeError("The TIFF file holds a kind of number that is no pixel.")
        channels, dtype = page.samplesperpixel, page.dtype.newbyteorder("<")
        if page.photometric == _PALETTE:
            channels, dtype = channels + 2, np.dtype("<u2")
        elif _has_inks(page):
            channels -= 1
        orientation = int(page.tags.valueof(_ORIENTATION_TAG, 1))
        values = max(math.prod(map(int, shape)) for shape in (page.shaped, page.chunks))
        return Header(page.imagelength, page.imagewidth, channels, dtype, orientation, values)


def decode(data: Bytes, *, as_numbers: bool) -> NDArray[Any]:
    """Every band's numbers as they are stored, but that inks and a palette become RGB."""
    with _first_page(data) as page:
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
        if max(ends) > len(data) or len(page.dataoffsets) < math.prod(page.chunked):
            raise DecodeError("The TIFF file is cut short.")
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        pixels: NDArray[Any] = np.moveaxis(planes, 0, 2).reshape(*planes.shape[1:3], -1)
        if page.photometric == _PALETTE and not as_numbers:
            pixels = np.dstack([page.colormap.T[pixels[:, :, 0]], pixels[:, :, 1:]]).astype("<u2")
        elif _has_inks(page):
            pixels = np.dstack([_without_inks(pixels[:, :, :4]), pixels[:, :, 4:]])
        return np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("<"))


@contextmanager
def _first_page(data: Bytes) -> Iterator[Any]:
    import tifffile

    try:
        with tifffile.TiffFile(io.BytesIO(data)) as file:
            yield file.pages.first
    except DecodeError:
        raise
    except _FAILURES as error:
        raise DecodeError(f"The TIFF file is damaged, or of an unknown kind: {error}.") from error


def _suits_pillow(page: Any) -> bool:
    if page.sampleformat != _UNSIGNED or np.max(page.bitspersample) > 8:
        return False
    if page.photometric not in (_WHITE_IS_ZERO, _GRAY, _RGB, _CMYK):
        return True
    if page.samplesperpixel == 1:
        return page.bitspersample in (1, 2, 4, 8)
    bands = page.photometric, page.samplesperpixel, *page.extrasamples
    usual = (_RGB, 3), (_RGB, 4, _ALPHA), (_RGB, 4, _PREMULTIPLIED_ALPHA), (_CMYK, 4)
    return bands in usual and page.bitspersample == 8 and page.planarconfig == _INTERLEAVED


def _has_inks(page: Any) -> bool:
    return bool(page.photometric == _CMYK and page.samplesperpixel >= 4)


def _without_inks(inks: NDArray[Any]) -> NDArray[Any]:
    """CMYK to RGB, by the rule that Pillow uses."""
    is_float = inks.dtype.kind == "f"
    white = 1.0 if is_float else float(np.iinfo(inks.dtype).max)
    colour = (white - inks[:, :, :3]) * (1 - inks[:, :, 3:] / white)
    return np.asarray(colour if is_float else np.rint(colour), inks.dtype)
