"""Show a dataset's tensors, branches, tags and saved views."""

import argparse
import json

from tsf.cli.output import print_json
from tsf.cli.target import add_url, open_dataset
from tsf.dataset.summary import describe_tensors
from tsf.wording import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_url(parser)


def run(arguments: argparse.Namespace) -> None:
    ds = open_dataset(arguments)
    if arguments.json:
        description = {
            "url": ds.url,
            "branch": ds.branch,
            "commit": ds.commit_id,
            "rows": len(ds),
            "tensors": describe_tensors(ds._source.selection()),
            "info": dict(ds.info),
            "branches": ds.branches,
            "tags": ds.tags,
            "views": ds.views,
        }
        print_json(description)
        return
    print(ds.summary(), end="\n\n")
    lines = {
        "commit": ds.commit_id or "none yet",
        "branches": ", ".join(ds.branches),
        "tags": ", ".join(ds.tags),
        "views": ", ".join(ds.views),
        "info": json.dumps(dict(ds.info), ensure_ascii=False) if ds.info else "",
    }
    for label, text in lines.items():
        if text:
            print(f"{label:<9} {printable(text)}")
