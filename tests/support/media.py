"""Makes sound and video files, and plays them with PyAV alone."""

import io
from fractions import Fraction
from functools import cache

import av
import numpy as np
import soundfile

X264 = {"preset": "veryfast", "x264-params": "keyint=12:scenecut=0:bframes=3:b-adapt=0"}


def scene(count, height=32, width=48, noise=0):
    """Frames that all differ: a texture that drifts, under so much noise."""
    rng = np.random.default_rng(0)
    texture = rng.integers(0, 200, (height // 4, width // 4, 3)).repeat(4, 0).repeat(4, 1)
    for number in range(count):
        grain = rng.integers(0, noise + 1, texture.shape)
        yield (np.roll(texture, number, axis=1) + number % 7 + grain).astype(np.uint8)


def movie(
    frames, container="mp4", codec="libx264", options=X264, *, times=None, muxing=None, edit=None
):
    """At 25 frames a second, or at these `times` in milliseconds. `edit` is given the stream."""
    frames, file = list(frames), io.BytesIO()
    with av.open(file, "w", format=container, options=muxing or {}) as output:
        stream = output.add_stream(codec, rate=25, options=dict(options))
        stream.height, stream.width = frames[0].shape[:2]
        stream.codec_context.thread_count = 1
        if codec == "mjpeg":
            stream.pix_fmt = "yuvj420p"
        if times is not None:
            stream.codec_context.time_base = Fraction(1, 1000)
        if edit:
            edit(stream)
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels)
            frame.pts = number if times is None else int(times[number])
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return file.getvalue()


def played(data):
    with av.open(io.BytesIO(data)) as container:
        frames = container.decode(video=0)
        return np.stack([frame.to_ndarray(format="rgb24", threads=1) for frame in frames])


@cache
def heavy(container):
    """About 5 MB, in groups of 12 frames."""
    options = {**X264, "preset": "ultrafast", "qp": "1"}
    data = movie(scene(360, 96, 128, noise=40), container, options=options)
    return data, played(data)


def hiss(frames, channels=2):
    return np.random.default_rng(frames).integers(-9000, 9000, (frames, channels), np.int16)


def recording(samples, rate=16000, format="WAV", subtype=None):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=format)
    return file.getvalue()


def heard(data):
    """As floats, from a file of 16-bit or float samples."""
    with av.open(io.BytesIO(data)) as container:
        planar = av.AudioResampler("fltp")
        frames = [f for frame in container.decode(audio=0) for f in planar.resample(frame)]
        return np.concatenate([frame.to_ndarray() for frame in frames], axis=1).T
