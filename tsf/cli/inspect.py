"""Report what each tensor holds, and find duplicates, leaks, bad boxes and other faults."""

import argparse
import json
import sys
from pathlib import Path

from tsf.cli.target import add_url, open_dataset
from tsf.quality.findings import KINDS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_url(parser)
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write a page with plots")
    parser.add_argument("--strict", action="store_true", help="fail: exit with 1 on any finding")
    parser.add_argument(
        "--tolerate",
        action="append",
        default=[],
        choices=KINDS,
        metavar="KIND",
        help="let findings of this kind pass under --strict; may be repeated",
    )
    parser.add_argument(
        "--tensor", action="append", metavar="NAME", help="inspect only this; may be repeated"
    )
    parser.add_argument("--split", metavar="NAME", help="the tensor that names each row's split")


def run(arguments: argparse.Namespace) -> int:
    page: Path | None = arguments.html
    if arguments.tolerate and not arguments.strict:
        raise ValueError("--tolerate is for --strict.")
    if page and (page.is_dir() or not page.parent.is_dir()):  # Said now, not after a long run.
        raise ValueError(f"--html takes a file in a folder that exists, not {str(page)!r}.")
    report = open_dataset(arguments).inspect(tensors=arguments.tensor, split=arguments.split)
    if page:
        page.write_text(report.to_html(), "utf-8")
    text = json.dumps(report.to_dict(), indent=2) if arguments.json else str(report)
    encoding = sys.stdout.encoding or "utf-8"  # Some have no blocks to draw the bars with.
    print(text.encode(encoding, "replace").decode(encoding))
    return int(arguments.strict and bool(report.counts.keys() - arguments.tolerate))
