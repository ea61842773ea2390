"""Random video clips from a distant S3, beside PyAV on files that are downloaded whole."""

import io
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from urllib.request import ProxyHandler, build_opener

import av
import cv2
import numpy as np

import tsf
from benchmarks import report, slow_s3
from benchmarks.runner import BUCKETS, s3_environment
from benchmarks.studies import in_fresh_process

LATENCY_MS = 30
FILES, SECONDS, RATE, HEIGHT, WIDTH, BITS_A_SECOND, GROUP = 16, 60, 25, 360, 640, 2_000_000, 50
CLIPS, FRAMES, BATCH_SIZE = 512, 16, 8
DOWNLOADS = 16  # PyAV's threads, each of which downloads a file and then seeks in it.


def run() -> str:
    folder, video = BUCKETS / "study-clips", encoded()
    shutil.rmtree(folder, ignore_errors=True)
    with tsf.create(folder / "data") as ds:
        ds.extend({"video": [tsf.read(video)] * FILES})
    for number in range(FILES):
        (folder / f"{number}.mp4").write_bytes(video)

    rows = [["Reader", "Clips a second", "MB a clip", "Requests a clip"]]
    for name, read in {"tsf": with_tsf, "PyAV, whole files": with_pyav}.items():
        with slow_s3.serve(BUCKETS, LATENCY_MS) as endpoint:
            seconds = in_fresh_process(read, folder.name, s3_environment(endpoint), CLIPS)
            traffic = slow_s3.traffic(endpoint)
        megabytes, requests = traffic["fetched_mb"] / CLIPS, traffic["requests"] / CLIPS
        rows.append([name, f"{CLIPS / seconds:.1f}", f"{megabytes:.2f}", f"{requests:.1f}"])
    shutil.rmtree(folder)
    return (
        f"Clips of {FRAMES} frames from H.264 files of {WIDTH} by {HEIGHT}, {SECONDS} s and "
        f"{len(video) / 1e6:.1f} MB, at {LATENCY_MS} ms and with no limit on bandwidth.\n\n"
        f"{report.table(rows)}"
    )


def encoded() -> bytes:
    """A grainy texture that drifts."""
    rng, file = np.random.default_rng(0), io.BytesIO()
    texture = cv2.resize(rng.integers(0, 200, (45, 80, 3), np.uint8), (WIDTH, HEIGHT))
    grains = rng.integers(0, 16, (7, HEIGHT, WIDTH, 3), np.uint8)
    with av.open(file, "w", format="mp4") as output:
        options = {"preset": "superfast", "g": str(GROUP)}
        stream = output.add_stream("libx264", rate=RATE, options=options)
        stream.height, stream.width, stream.bit_rate = HEIGHT, WIDTH, BITS_A_SECOND
        for number in range(SECONDS * RATE):
            pixels = np.roll(texture, number, axis=1) + grains[number % len(grains)]
            output.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        output.mux(stream.encode())
    return file.getvalue()


def with_tsf(bucket: str, environment: dict[str, str], clips: int) -> float:
    os.environ.clear()
    os.environ.update(environment)
    start = perf_counter()
    view = tsf.open(f"s3://{bucket}/data", read_only=True)[np.arange(clips) % FILES]
    decode = {"video": tsf.RandomClip(FRAMES)}
    with view.batches(batch_size=BATCH_SIZE, shuffle=True, decode=decode) as loader:
        assert sum(len(batch["video"]) for batch in loader) == clips
        return perf_counter() - start


def with_pyav(bucket: str, environment: dict[str, str], clips: int) -> float:
    def clip(number: int) -> np.ndarray:
        url = f"{environment['AWS_ENDPOINT_URL']}/{bucket}/{number % FILES}.mp4"
        with build_opener(ProxyHandler({})).open(url) as response:
            file = io.BytesIO(response.read())
        with av.open(file) as container:
            stream, frames = container.streams.video[0], []
            stream.codec_context.thread_count = 1
            first = np.random.default_rng(number).integers(stream.frames - FRAMES + 1)
            time = int(int(first) / stream.average_rate / stream.time_base)
            container.seek(time, stream=stream)
            for frame in container.decode(stream):
                if frame.pts >= time:
                    frames.append(frame.to_ndarray(format="rgb24", threads=1))
                if len(frames) == FRAMES:
                    break
        return np.stack(frames)

    start = perf_counter()
    with ThreadPoolExecutor(DOWNLOADS) as pool:
        assert sum(map(len, pool.map(clip, range(clips)))) == clips * FRAMES
    return perf_counter() - start
