"""Gather what edits and small commits have scattered."""

import argparse

from tsf.cli.output import print_json, say
from tsf.cli.target import add_url, open_dataset
from tsf.wording import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_url(parser, writes=True)
    parser.add_argument("--order-by", metavar="TENSOR", help="store rows clustered by its value")


def run(arguments: argparse.Namespace) -> None:
    report = open_dataset(arguments, write=True).compact(order_by=arguments.order_by)
    if arguments.json:
        print_json(report)
    elif report.commit is None:
        say("Nothing to compact.")
    else:
        chunks = f"{counted(report.chunks_before, 'chunk')} became {report.chunks_after:,}"
        say(f"Stored {counted(report.cells, 'cell')} anew as {report.commit}: {chunks}.")
