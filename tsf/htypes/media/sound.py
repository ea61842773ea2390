"""Decodes a sound file to floats from -1 to 1, which hold its samples exactly.

soundfile reads the lossless formats, where it can seek to the very frame. FFmpeg reads the rest,
and always from the start, since a lossy decoder gives other values after a seek.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsf.errors import DecodeError
from tsf.extras import require
from tsf.htypes.media import ffmpeg
from tsf.htypes.media.ranged_file import RangedFile

Block = NDArray[np.floating[Any]]
"""Consecutive frames, as `(frames, channels)`."""

_SEEKABLE_FORMATS = ("wav", "flac", "aiff", "au", "caf", "sph")
_SEEKABLE_CODINGS = {
    **dict.fromkeys(("PCM_S8", "PCM_U8", "PCM_16", "PCM_24", "ULAW", "ALAW", "FLOAT"), "float32"),
    **dict.fromkeys(("PCM_32", "DOUBLE"), "float64"),
}
_UNKNOWN_LENGTH = 1 << 62
_BLOCK_FRAMES = 1 << 18


class Sound(NamedTuple):
    rate: int
    seeks: bool
    blocks: Callable[[int, int], Iterator[Block]]
    """The frames from a first up to a stop, or to the end. Unless it `seeks`, it plays once."""


@contextmanager
def opened(file: RangedFile) -> Iterator[Sound]:
    with _lossless(file) as sound:
        if sound is not None:
            yield Sound(sound.samplerate, True, partial(_read, file, sound))
            return
    with ffmpeg.opened(file) as container:
        frames = _decoded(container, forgiving=file.format == "mp3")
        first = next(frames, None)
        if first is None:
            raise DecodeError("The file holds no sound that can be decoded.")
        yield Sound(first.sample_rate, False, partial(_played, first, frames))


@contextmanager
def _lossless(file: RangedFile) -> Iterator[Any]:
    """A `SoundFile`, or None if the file is one for FFmpeg."""
    if file.format not in _SEEKABLE_FORMATS:
        yield None
        return
    soundfile = require("soundfile", "media")
    with file.failures_raised():
        try:
            sound = soundfile.SoundFile(file)
        except soundfile.SoundFileError:
            yield None
            return
        # A writer that could not go back has left the length out, or as 0.
        is_unfinished = sound.frames >= _UNKNOWN_LENGTH or (
            sound.frames == 0 and file.stored.size > 1024
        )
        try:
            with sound:
                yield sound if sound.subtype in _SEEKABLE_CODINGS and not is_unfinished else None
        except soundfile.SoundFileError as error:
            raise DecodeError(f"The {file.format} file is damaged: {error}") from error


def _read(file: RangedFile, sound: Any, first: int, stop: int) -> Iterator[Block]:
    stop, frame_bytes = min(stop, sound.frames), file.stored.size / max(1, sound.frames)
    file.expect(int(first * frame_bytes), int(stop * frame_bytes))
    if first != sound.tell():
        sound.seek(first)
    for start in range(first, stop, _BLOCK_FRAMES) or [first]:
        count = min(_BLOCK_FRAMES, stop - start)
        block = sound.read(count, _SEEKABLE_CODINGS[sound.subtype], always_2d=True)
        if len(block) < count:
            raise DecodeError(f"The {file.format} file is cut short.")
        yield block


def _decoded(container: Any, *, forgiving: bool) -> Iterator[Any]:
    """An MP3 file often has tags or padding before and after its sound, which are no damage."""
    stream = ffmpeg.first_of(container, container.streams.audio, "sound")
    begun, damage = False, None
    for packet in container.demux(stream):
        try:
            frames = packet.decode()
        except ffmpeg.library().InvalidDataError as error:
            if not forgiving:
                raise
            damage = error if begun else None
            continue
        if frames and damage:
            raise damage
        begun = begun or bool(frames)
        yield from frames


def _played(head: Any, rest: Iterator[Any], first: int, stop: int) -> Iterator[Block]:
    position, channels = 0, head.layout.nb_channels
    for frame in chain([head], rest):
        if (frame.sample_rate, frame.layout.nb_channels) != (head.sample_rate, channels):
            raise DecodeError("The sound changes its rate or its channels on the way.")
        if position + frame.samples > first:
            yield _as_floats(frame)[max(0, first - position) : stop - position]
        position += frame.samples
        if position >= stop:
            return


def _as_floats(frame: Any) -> Block:
    samples = frame.to_ndarray()
    block: NDArray[Any] = (
        samples.T if frame.format.is_planar else samples.reshape(frame.samples, -1)
    )
    if block.dtype.kind == "f":
        return block
    full_scale = 2.0 ** (8 * block.itemsize - 1)
    silence = full_scale if block.dtype.kind == "u" else 0
    return np.asarray((block.astype(np.result_type(block, np.float32)) - silence) / full_scale)
