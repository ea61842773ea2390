"""Stream a dataset, and show where the loader's time goes and what to change."""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import tsf
from tsf.cli.output import print_json
from tsf.cli.target import add_url, open_dataset
from tsf.loader.ops import Op
from tsf.wording import size_text, table_text

_SHUFFLES = {"true": True, "false": False, "exact": "exact"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_url(parser)
    add = parser.add_argument
    add("--batch-size", type=int, default=64, metavar="N", help="default 64")
    add("--shuffle", choices=_SHUFFLES, default="true", help="default true")
    add("--tensors", nargs="+", metavar="NAME", help="default all")
    add("--crop", type=int, default=224, metavar="SIDE", help="of images; default 224, 0 for none")
    add("--memory", default="2GB", metavar="SIZE", help="default 2GB")
    add("--cache", nargs=2, metavar=("PATH", "SIZE"), help="a disk cache")
    add("--step-ms", type=float, default=0, metavar="MS", help="sleep as a training step would")
    add("--epochs", type=int, default=1, metavar="N", help="default 1")
    add("--seconds", type=float, default=30, metavar="S", help="stop after this long; default 30")
    add("--trace", type=Path, metavar="FILE", help="write a timeline that Perfetto opens")


def run(arguments: argparse.Namespace) -> None:
    ds = open_dataset(arguments)
    names = arguments.tensors or list(ds.tensors)
    images = [name for name in names if ds[name].htype == "image" and arguments.crop]
    decode: dict[str, Op] = {name: tsf.RandomResizedCrop(arguments.crop) for name in images}
    shuffle: Any = _SHUFFLES[arguments.shuffle]
    loader = ds.pytorch(
        batch_size=arguments.batch_size,
        shuffle=shuffle,
        tensors=names,
        decode=decode,
        memory=arguments.memory,
        cache=tsf.Cache(*arguments.cache) if arguments.cache else None,
    )
    events: list[dict[str, Any]] = []
    if arguments.trace:
        arguments.trace.write_text("")  # A path that cannot be written fails now, not at the end.
        loader._meter.timeline = events
    with loader:
        _stream(loader, arguments)
    if arguments.trace:
        arguments.trace.write_text(json.dumps(_trace(events)))
    if arguments.json:
        print_json(loader.stats())
    else:
        print(_report(loader.stats()))


def _stream(loader: tsf.Loader, arguments: argparse.Namespace) -> None:
    deadline = time.monotonic() + arguments.seconds
    for _ in range(arguments.epochs):
        for _ in loader:
            if time.monotonic() > deadline:
                return
            if arguments.step_ms:
                time.sleep(arguments.step_ms / 1000)


def _trace(events: list[dict[str, Any]]) -> dict[str, Any]:
    """In the Trace Event format."""
    threads = {event["tid"]: event.pop("thread") for event in events}
    names = [
        {"name": "thread_name", "ph": "M", "pid": 0, "tid": tid, "args": {"name": name}}
        for tid, name in threads.items()
    ]
    return {"traceEvents": [*names, *events], "displayTimeUnit": "ms"}


def _report(stats: dict[str, Any]) -> str:
    if not stats["batches"]:
        return "There are no rows to stream."
    seconds = stats["first_batch_seconds"] + stats["seconds"]
    stages = [
        [stage, *(f"{value:.2f} s" for value in times.values())]
        for stage, times in stats["stages"].items()
    ]
    lines = [
        f"{stats['rows']:,} rows in {seconds:.2f} s: {stats['rows'] / seconds:,.0f} a second",
        f"First batch after {stats['first_batch_seconds']:.2f} s; "
        f"from then on the caller waited {stats['waiting_share']:.0%} of the time",
        f"{stats['requests']:,} requests for {size_text(stats['bytes'])}, "
        f"{stats['repeated_requests']:,} of them repeats of slow ones; "
        f"{stats['cache_hits']:,} cache hits for {size_text(stats['cache_bytes'])}",
        "",
        table_text([["stage", "working", "waiting", "caller waited"], *stages]),
        "",
        stats["advice"],
    ]
    return "\n".join(lines)
