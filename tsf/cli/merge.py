"""Merge a version into a branch."""

import argparse

from tsf import ConflictError
from tsf.cli.output import print_json, say
from tsf.cli.target import add_url, open_dataset
from tsf.version_control.conflicts import worded

_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_url(parser, at=False, writes=True)
    add = parser.add_argument
    add("source", metavar="VERSION", help="a branch, tag or commit")
    add("--into", dest="at", metavar="BRANCH", help="default main")
    add("--on-conflict", choices=["raise", "ours", "theirs"], default="raise", help="who wins")
    add("-m", "--message", metavar="TEXT", help="of the commit")


def run(arguments: argparse.Namespace) -> None:
    ds = open_dataset(arguments, write=True)
    before = ds.commit_id
    try:
        ds.merge(arguments.source, on_conflict=arguments.on_conflict, message=arguments.message)
    except ConflictError as error:
        if arguments.json:
            print_json({"commit": None, "conflicts": error.conflicts})
        for conflict in () if arguments.json else error.conflicts[:_SHOWN]:
            say(f"CONFLICT ({conflict.kind}): {worded(conflict)}")
        raise
    if arguments.json:
        print_json({"commit": ds.commit_id, "conflicts": []})
    elif ds.commit_id == before:
        say("Already up to date.")
    else:
        say(f"Merged {arguments.source} into {ds.branch} as {ds.commit_id}.")
