"""Delete the objects that no version needs."""

import argparse
import re
from dataclasses import asdict
from datetime import timedelta

from tsf.cli.output import print_json, say
from tsf.cli.target import add_url, open_dataset
from tsf.wording import counted, size_text

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_url(parser, at=False, writes=True)
    add = parser.add_argument
    add("--older-than", type=_age, default="7d", metavar="AGE", help="as in 30m or 12h; default 7d")
    add("--expire", type=_age, metavar="AGE", help="first let go of snapshots older than this")
    add("-n", "--dry-run", action="store_true", help="only say what would go")


def run(arguments: argparse.Namespace) -> None:
    if arguments.dry_run and arguments.expire is not None:
        raise ValueError("--expire changes the dataset, so it cannot be part of a dry run.")
    ds = open_dataset(arguments, write=not arguments.dry_run)
    expired = None if arguments.expire is None else ds.expire(arguments.expire)
    report = ds.gc(older_than=arguments.older_than, dry_run=arguments.dry_run)
    if arguments.json:
        print_json({**asdict(report), "expired": expired or []})
        return
    if expired is not None:
        say(f"Expired {counted(len(expired), 'commit')}, whose data goes after --older-than.")
    verb = "Would delete" if report.dry_run else "Deleted"
    say(f"{verb} {counted(report.objects, 'object')}, {size_text(report.bytes)}.")
    if report.postponed:
        say("The rest must wait for a copy to this dataset, which has not finished.")


def _age(text: str) -> timedelta:
    match = re.fullmatch(r"(\d{1,5}(?:\.\d+)?)([smhdw])", "0s" if text == "0" else text)
    if match is None:
        raise argparse.ArgumentTypeError(f"{text!r} is no age, such as 90s, 30m, 12h, 7d or 2w")
    return timedelta(**{_UNITS[match[2]]: float(match[1])})
