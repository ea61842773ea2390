"""How long a training step waits for photos from a distant, uneven S3."""

import os
from time import perf_counter, sleep

import tsf
from benchmarks import report, slow_s3
from benchmarks.runner import BUCKETS, s3_environment
from benchmarks.studies import in_fresh_process, stored
from benchmarks.workloads import BATCH_SIZE, CROP_SIZE

LATENCY_MS, SLOW_SHARE = 100, 0.01
LOAD, EPOCHS = 0.7, 3


def run() -> str:
    folder = stored("photos")
    rows = [["`memory`", "Top rate", "Step, ms", "Start-up wait, s", "Then waits", "Repeats"]]
    for memory in ("2GB", "200MB"):  # All the photos fit in the first, and not in the second.
        with slow_s3.serve(BUCKETS, LATENCY_MS, SLOW_SHARE) as endpoint:
            url = f"s3://{folder.relative_to(BUCKETS)}"
            rows.append([memory, *in_fresh_process(measure, url, s3_environment(endpoint), memory)])
    return report.table(rows)


def measure(url: str, environment: dict[str, str], memory: str) -> list[str]:
    os.environ.clear()
    os.environ.update(environment)

    def open_loader() -> tsf.Loader:
        decode = {"x": tsf.RandomResizedCrop(CROP_SIZE)}
        ds = tsf.open(url, read_only=True)
        return ds.pytorch(batch_size=BATCH_SIZE, shuffle=True, decode=decode, memory=memory)

    with open_loader() as loader:  # The top rate is that of a second epoch with no step at all.
        sum(1 for _ in loader)
        start = perf_counter()
        top_rate = sum(len(batch["y"]) for batch in loader) / (perf_counter() - start)

    step = BATCH_SIZE / (LOAD * top_rate)
    waits, asked = [], perf_counter()
    with open_loader() as loader:
        for _ in range(EPOCHS):
            for _ in loader:
                waits.append(perf_counter() - asked)
                sleep(step)
                asked = perf_counter()
        window = min(len(loader), loader.state_dict()["window"] // BATCH_SIZE)
    # A batch draws on the whole window, so that is all in after a quarter of it at the latest.
    start_up, later = waits[: max(1, window // 4)], waits[max(1, window // 4) :]
    return [
        f"{top_rate:,.0f}",
        f"{step * 1000:.0f}",
        f"{sum(start_up):.2f}",
        f"{sum(later) / (sum(later) + step * len(later)):.2%}",
        str(loader.stats()["repeated_requests"]),
    ]
