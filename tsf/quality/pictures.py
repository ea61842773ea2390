"""Looks at decoded pictures. Small ones go a stack at a time, so that threads seldom take turns."""

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from tsf.chunk_encoder.records import Ints
from tsf.quality import flatness, likeness
from tsf.quality.tally import NOT_FINITE, Tally, seed_of

BLANK = "The picture is one flat colour."

_SMALL_SIDE, _STACK_BYTES = 128, 1 << 20
_GLANCE_SIDE = 32


class Pictures:
    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._waiting: defaultdict[object, dict[int, NDArray[Any]]] = defaultdict(dict)
        self._waiting_bytes = 0
        self._seen: list[tuple[Ints, likeness.Floats, NDArray[Any]]] = []

    def add(self, row: int, pixels: NDArray[Any]) -> None:
        if not pixels.size:
            self._tally.flag("blank", BLANK, row)
        elif max(pixels.shape[:2]) >= _SMALL_SIDE:
            self._look(np.array([row]), pixels[None])
        else:
            self._waiting[pixels.shape, pixels.dtype][row] = pixels
            self._waiting_bytes += pixels.nbytes
            if self._waiting_bytes > _STACK_BYTES:
                self._look_at_waiting()

    def add_huge(self, row: int, strips: list[likeness.Floats]) -> None:
        """The rest of what there is to know was noted as the strips went by."""
        thumbnails = likeness.thumbnails_of(np.concatenate(strips)[None])
        self._seen.append((np.array([row]), thumbnails, np.zeros((1, 2))))

    def finish(self) -> None:
        self._look_at_waiting()
        if self._seen:
            rows, thumbnails, tints = map(np.concatenate, zip(*self._seen, strict=True))
            self._tally.note_prints(rows, likeness.prints_of(thumbnails, tints))

    def _look_at_waiting(self) -> None:
        for pictures in self._waiting.values():
            self._look(np.array(list(pictures)), np.array(list(pictures.values())))
        self._waiting.clear()
        self._waiting_bytes = 0

    def _look(self, rows: Ints, stack: NDArray[Any]) -> None:
        tally, (count, height, width, channels) = self._tally, stack.shape
        tally.spread.add(stack)
        if stack.dtype.kind == "f":
            tally.flag("non_finite", NOT_FINITE, rows[~np.isfinite(stack).all(axis=(1, 2, 3))])
        gray = likeness.gray_of(stack.reshape(-1, width, channels))
        thumbnails = likeness.thumbnails_of(gray.reshape(count, height, width))
        tints = _tints(stack)
        may_be_gray = (~tints.any(axis=1)).tolist()
        digests = list(map(_digest, stack, may_be_gray))
        tally.note_digests(rows, np.array(digests, np.uint64))
        least, greatest = thumbnails.min(axis=(1, 2)), thumbnails.max(axis=(1, 2))
        blank = np.isclose(least, greatest, rtol=1e-3, atol=2 * flatness.FAINT)
        blank[blank] = [_is_blank(stack[i]) for i in np.flatnonzero(blank)]
        tally.flag("blank", BLANK, rows[blank])
        self._seen.append((rows[~blank], thumbnails[~blank], tints[~blank]))


def _has_alpha(pixels: NDArray[Any]) -> bool:
    return bool(pixels.dtype == np.uint8 and pixels.shape[2] in (2, 4))


def _tints(stack: NDArray[Any]) -> NDArray[Any]:
    """Mean red and mean blue, less mean green."""
    count, height, width, channels = stack.shape
    if stack.dtype != np.uint8 or channels not in (3, 4):
        return np.zeros((count, 2))
    glance = stack[:, :: height // _GLANCE_SIDE or 1, :: width // _GLANCE_SIDE or 1]
    colours = glance.astype(np.float32).reshape(count, -1, channels)
    sums = np.ones(colours.shape[1], np.float32) @ colours
    return np.asarray((sums[:, [0, 2]] - sums[:, [1]]) / colours.shape[1])


def _digest(pixels: NDArray[Any], may_be_gray: bool) -> int:
    """Pictures are equal if they show the same pixels, with however many channels."""
    if _has_alpha(pixels) and pixels[:, :, -1].min() == 255:
        pixels = pixels[:, :, :-1]
    if may_be_gray and pixels.shape[2] == 3:
        red, green, blue = pixels.transpose(2, 0, 1)
        if np.array_equal(red, green) and np.array_equal(red, blue):
            pixels = pixels[:, :, :1]
    return xxh3_64_intdigest(np.ascontiguousarray(pixels).data, seed_of(pixels.shape))


def _is_blank(pixels: NDArray[Any]) -> bool:
    is_unseen = _has_alpha(pixels) and not pixels[:, :, -1].any()
    return is_unseen or flatness.ends_if_flat(pixels) is not None
