"""Write a dataset out in another format."""

import argparse

from tsf.cli.output import print_json, say
from tsf.cli.target import add_url, open_dataset
from tsf.formats.catalog import FORMATS
from tsf.storage.redact import without_password
from tsf.wording import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_url(parser)
    parser.add_argument("path", metavar="PATH", help="a new or empty folder, or a new file")
    parser.add_argument("--format", choices=list(FORMATS), help="by default, PATH's extension")


def run(arguments: argparse.Namespace) -> None:
    path = arguments.path
    by_suffix = (name for name, kind in FORMATS.items() if path.lower().endswith(kind.suffixes))
    format = arguments.format or next(by_suffix, None)
    if format is None:
        raise ValueError(f"Choose a --format: {', '.join(FORMATS)}.")
    ds = open_dataset(arguments)
    ds.export(path, format)
    path = without_password(path)
    if arguments.json:
        print_json({"path": path, "format": format, "rows": len(ds), "commit": ds.commit_id})
    else:
        say(f"Exported {counted(len(ds), 'row')} to {path}, as {format}.")
