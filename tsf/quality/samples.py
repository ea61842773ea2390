"""Looks into samples that are decoded one by one: pictures, masks, media and huge arrays."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64, xxh3_64_intdigest

from tsf.chunk_encoder import damage
from tsf.chunk_encoder.shapes import Shape
from tsf.errors import CorruptionError, DecodeError, UnsupportedError
from tsf.htypes import image_decoding
from tsf.htypes.binary_mask import BinaryMask
from tsf.htypes.htype import Htype, StoredSample
from tsf.htypes.image import Image
from tsf.htypes.media.audio import Audio
from tsf.htypes.media.media import Media
from tsf.htypes.media.ranged_file import RangedFile
from tsf.htypes.media.video import Video
from tsf.htypes.media.volume import Volume
from tsf.htypes.segment_mask import SegmentMask
from tsf.quality import likeness
from tsf.quality.reading import Batch, Huge, cause_of, slabs
from tsf.quality.tally import Tally

NOT_FINITE = "There is a NaN or an infinity."

_BLANK = {
    Image: "The picture is one flat colour.",
    Video: "Every frame is the same flat colour.",
    Audio: "The sound is silent.",
    Volume: "The volume holds one value throughout.",
}
_FAINT = 4
"""Colours of 8 bits that differ by no more look the same. Gray may be a mask's numbers."""

Pieces = Iterable[NDArray[Any]]
"""One sample's elements in C order. Each piece has all its axes."""


def seed_of(shape: Shape) -> int:
    return xxh3_64_intdigest(repr(shape).encode())


class Examiner:
    def __init__(self, htype: Htype, tally: Tally) -> None:
        self._htype, self._tally = htype, tally
        self._pictures: list[tuple[int, NDArray[Any], tuple[float, float]]] = []

    def look_at_each(self, batch: Batch) -> None:
        for row, (data, shape) in zip(batch.rows.tolist(), batch.cells.samples(), strict=True):
            if shape is None:
                continue
            if isinstance(self._htype, Image):
                self._guarded(row, partial(self._picture, row, data, shape))
            else:
                self._guarded(row, partial(self._sample, row, shape, self._pieces(data, shape)))

    def look_at_huge(self, huge: Huge) -> None:
        def look(stored: StoredSample) -> None:
            file, is_media = RangedFile(stored), isinstance(self._htype, Media)
            is_file = is_media and not huge.is_tiled and file.format != "npy"
            self._sample(huge.row, huge.shape, self._played(file) if is_file else slabs(huge))

        self._guarded(huge.row, partial(huge.cell.read_parts, look))

    def finish(self) -> None:
        if self._pictures:
            rows, thumbnails, tints = map(np.array, zip(*self._pictures, strict=True))
            self._tally.note_prints(rows, likeness.prints_of(thumbnails, tints))

    def _guarded(self, row: int, look: Callable[[], None]) -> None:
        try:
            look()
        except (CorruptionError, DecodeError) as error:
            self._tally.flag("corrupt", cause_of(error), row)
        except UnsupportedError as error:
            self._tally.note = cause_of(error)

    def _pieces(self, data: memoryview, shape: Shape) -> Iterator[NDArray[Any]]:
        if isinstance(self._htype, Audio | Video):
            yield from self._played(RangedFile.of(data, shape))
        else:
            yield np.asarray(self._htype.decode(data, shape))

    def _played(self, file: RangedFile) -> Iterator[NDArray[Any]]:
        """A small file may decode to more than memory holds."""
        htype, (frames, *rest) = self._htype, file.stored.shape
        assert isinstance(htype, Media)
        if isinstance(htype, Video):
            yield from (picture[None] for picture in htype.pictures(file, range(frames)))
            return
        fitting = damage.HUGE_BYTES // max(1, math.prod(rest) * htype.dtype.itemsize)
        step = max(1, frames if isinstance(htype, Volume) else fitting)  # A scan decodes whole.
        for start in range(0, frames, step):
            yield htype.read_frames(file, range(frames)[start : start + step])

    def _sample(self, row: int, shape: Shape, pieces: Pieces) -> None:
        htype, tally = self._htype, self._tally
        digest, colours, strips = xxh3_64(seed=seed_of(shape)), [], []
        is_flat = type(htype) in _BLANK
        for piece in pieces:
            if not piece.size:
                continue
            if isinstance(htype, SegmentMask):
                tally.note_classes(piece)
                continue
            self._values(row, piece)
            if isinstance(htype, BinaryMask):
                if piece.shape[1:] == shape[1:] and not piece.any(axis=(1, 2)).all():
                    tally.flag("blank", "An object's mask covers no pixel.", row)
                continue
            digest.update(np.ascontiguousarray(piece).reshape(-1).view(np.uint8).data)
            if is_flat:
                colours.append(ends := self._ends_if_flat(piece))
                is_flat = ends is not None
            if isinstance(htype, Image) and piece.shape[1:] == shape[1:]:
                strips.append(likeness.shrunk(likeness.gray_of(piece), len(piece)))
        if math.prod(shape) and not isinstance(htype, BinaryMask | SegmentMask):
            tally.note_digests(row, digest.intdigest())
        if is_flat and (not colours or self._ends_if_flat(np.concatenate(colours)) is not None):
            tally.flag("blank", _BLANK[type(htype)], row)
        elif strips:
            self._pictures.append((row, likeness.shrunk(np.concatenate(strips)), (0, 0)))

    def _picture(self, row: int, data: memoryview, shape: Shape) -> None:
        """Pictures are equal if they show the same pixels, in whatever file and channels."""
        import cv2

        pixels = image_decoding.decode(data, strict=True)
        if pixels.shape != shape:
            raise DecodeError(f"The image's header says {shape}, but it holds {pixels.shape}.")
        if not pixels.size:
            self._tally.flag("blank", _BLANK[Image], row)
            return
        self._values(row, pixels)
        tint, is_unseen = (0.0, 0.0), False
        if pixels.dtype == np.uint8 and shape[2] in (2, 4):
            is_unseen = not pixels[:, :, -1].any()
            pixels = pixels[:, :, :-1] if pixels[:, :, -1].min() == 255 else pixels
        pixels = np.ascontiguousarray(pixels)
        if pixels.dtype == np.uint8 and pixels.shape[2] == 3:
            red, green, blue, _ = cv2.mean(pixels)
            tint = red - green, blue - green
            if tint == (0, 0) and (pixels == pixels[:, :, :1]).all():
                pixels = np.ascontiguousarray(pixels[:, :, :1])
        self._tally.note_digests(row, xxh3_64_intdigest(pixels.data, seed_of(pixels.shape)))
        if is_unseen or self._ends_if_flat(pixels, is_colour=shape[2] >= 3) is not None:
            self._tally.flag("blank", _BLANK[Image], row)
        else:
            self._pictures.append((row, likeness.shrunk(likeness.gray_of(pixels)), tint))

    def _values(self, row: int, values: NDArray[Any]) -> None:
        self._tally.spread.add(values)
        if values.dtype.kind in "fcmM" and not np.isfinite(values).all():
            self._tally.flag("non_finite", NOT_FINITE, row)

    def _ends_if_flat(self, piece: NDArray[Any], is_colour: bool = False) -> NDArray[Any] | None:
        """The least and greatest of each channel, unless the piece shows something."""
        channels = 1 if isinstance(self._htype, Volume) else piece.shape[-1]
        values = piece.reshape(-1, channels)
        is_faint = piece.dtype == np.uint8 and (is_colour or channels >= 3)
        glance = values[:: max(1, len(values) // 5)].T.tolist()  # Nearly always, this settles it.
        if any(abs(v - each[0]) > _FAINT * is_faint for each in glance for v in each):
            return None
        ends = np.array([[each.min(), each.max()] for each in values.T]).T
        is_flat = (ends[1] - ends[0] <= _FAINT) if is_faint else (ends[0] == ends[1])
        return ends if is_flat.all() else None
