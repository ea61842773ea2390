"""List commits, newest first."""

import argparse
import json
from dataclasses import asdict
from itertools import islice

from tsf import Dataset
from tsf.cli.output import print_json
from tsf.dataset.summary import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-n", "--max-count", type=int, metavar="N", help="list at most N commits")


def run(ds: Dataset, arguments: argparse.Namespace) -> None:
    if arguments.max_count is not None and arguments.max_count < 0:
        raise ValueError("--max-count cannot be negative.")
    commits = islice(ds.log(), arguments.max_count)
    if arguments.json:
        print_json([{**asdict(commit), "time": commit.time.isoformat()} for commit in commits])
        return
    names = {**ds.branches, **{f"tag: {tag}": commit_id for tag, commit_id in ds.tags.items()}}
    if ds.commit_id is None:
        print("No commits yet.")
    for commit in commits:
        pointing = ", ".join(name for name, commit_id in names.items() if commit_id == commit.id)
        lines = [
            f"commit {commit.id}" + (f" ({pointing})" if pointing else ""),
            f"Author: {commit.author}",
            f"Date:   {commit.time.astimezone():%Y-%m-%d %H:%M:%S %z}",
        ]
        if commit.metadata:
            lines.append(f"Data:   {json.dumps(commit.metadata, ensure_ascii=False)}")
        lines += ["", *(f"    {line}" for line in commit.message.splitlines()), ""]
        print("\n".join(map(printable, lines)))
