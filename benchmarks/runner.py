"""Prepares the data for a workload, and runs its trials, each in a fresh process."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks import slow_s3
from benchmarks.sources import BENCH_DIR, SOURCES
from benchmarks.workloads import Contender, Workload

BUCKETS = BENCH_DIR / "stored"


@dataclass
class Result:
    """The trials of one contender at one setting. A trial maps metrics to values."""

    setting: dict
    trials: list[dict[str, float]]

    def values(self, metric: str) -> list[float]:
        return [trial[metric] for trial in self.trials]

    def median(self, metric: str) -> float:
        return median(self.values(metric))


class Runner:
    def __init__(self, contenders: list[str], repeats: int):
        self.contenders = contenders
        self.repeats = repeats
        # What an earlier run stored is never read: the code that wrote it may have changed.
        self.written: set[Path] = set()

    def run(self, workload: Workload) -> dict[str, Result]:
        """Each contender's result at its best setting, which the first round finds."""
        contenders = [c for c in workload.contenders if c.name in self.contenders]
        results = {}
        for contender in contenders:
            tried = [Result(s, [self.trial(workload, contender, s)]) for s in contender.settings]
            results[contender.name] = max(tried, key=lambda result: result.median("rate"))
        for _ in range(self.repeats - 1):  # in turns, because a machine's speed drifts
            for contender in contenders:
                result = results[contender.name]
                result.trials.append(self.trial(workload, contender, result.setting))
        return results

    def trial(self, workload: Workload, contender: Contender, setting: dict) -> dict[str, float]:
        folder = BUCKETS / f"{contender.adapter}-{workload.source or workload.measure}" / "data"
        self.prepare(workload, contender, folder)
        job = {
            "measure": workload.measure,
            "adapter": contender.adapter,
            "source": workload.source,
            "url": str(folder),
            "setting": setting,
        }
        if workload.s3_latency_ms is None:
            metrics = run_in_fresh_process(job)
        else:
            job["url"] = f"s3://{folder.relative_to(BUCKETS)}"
            with slow_s3.serve(BUCKETS, workload.s3_latency_ms) as endpoint:
                metrics = run_in_fresh_process(job, s3_environment(endpoint))
        if workload.writes:
            self.written.add(folder)
        rate = f"{metrics['rate']:,.0f} a second"
        print(f"  {workload.measure} {job['url']} {setting or ''}: {rate}", file=sys.stderr)
        return metrics

    def prepare(self, workload: Workload, contender: Contender, folder: Path) -> None:
        """Leave `folder` absent for a writer, or filled and in the page cache for a reader."""
        if workload.writes:
            shutil.rmtree(folder, ignore_errors=True)
            if workload.source:
                SOURCES[workload.source].generate_once()
                warm_page_cache(SOURCES[workload.source].folder)
        else:
            if folder not in self.written:
                self.trial(Workload("ingest", workload.source, [contender]), contender, {})
            warm_page_cache(folder)


def run_in_fresh_process(job: dict, environment: dict[str, str] | None = None) -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks.trial", json.dumps(job)]
    process = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
    if process.returncode:
        sys.exit(f"This trial failed: {shlex.join(command)}")
    return json.loads(process.stdout.splitlines()[-1])


def s3_environment(endpoint: str) -> dict[str, str]:
    """This environment, with no way to reach real credentials, real AWS or a proxy."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("AWS_", "FSSPEC_")) and not name.lower().endswith("_proxy")
    }
    return kept | {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


def warm_page_cache(folder: Path) -> None:
    for parent, _, names in os.walk(folder):
        for name in names:
            Path(parent, name).read_bytes()
