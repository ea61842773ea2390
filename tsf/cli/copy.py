"""Copy a dataset, or only what is new in it: both push and pull."""

import argparse

import tsf
from tsf.cli.output import print_json, say
from tsf.cli.target import add_single_writer
from tsf.wording import counted, size_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help="a dataset's path or URL")
    add("destination", metavar="DESTINATION", help="an empty place, or an earlier copy")
    add("--no-history", action="store_true", help="only the newest state")
    add("--branch", action="append", metavar="NAME", help="only this one; may be repeated")
    add("--as", dest="new_name", metavar="NAME", help="the one --branch's name at the destination")
    add_single_writer(parser)


def run(arguments: argparse.Namespace) -> None:
    branches = arguments.branch
    if arguments.new_name is not None:
        if len(branches or ()) != 1:
            raise ValueError("--as needs exactly one --branch.")
        branches = {branches[0]: arguments.new_name}
    report = tsf.copy(
        arguments.source,
        arguments.destination,
        history=not arguments.no_history,
        branches=branches,
        single_writer=arguments.single_writer,
    )
    if arguments.json:
        print_json(report)
        return
    sent = f"Sent {counted(report.objects, 'object')}, {size_text(report.bytes)}."
    say(
        sent if report.objects or report.moved else "Already up to date.",
        *(f"  updated {name}" for name in report.moved),
        *(f"  left {name}, which is ahead there" for name in report.ahead),
    )
