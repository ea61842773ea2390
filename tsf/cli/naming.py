"""What the commands `branch` and `tag` share."""

import argparse
from collections.abc import Callable, Mapping

from tsf import Dataset
from tsf.cli.log import SHORT_ID
from tsf.cli.output import print_json, say
from tsf.cli.target import add_url, open_dataset
from tsf.wording import printable, table_text

Action = Callable[[Dataset, str], None]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_url(parser, at=False, writes=True)
    parser.add_argument("name", metavar="NAME", nargs="?", help="make one of this name")
    parser.add_argument("at", metavar="VERSION", nargs="?", help="where; default main")
    parser.add_argument("-d", "--delete", metavar="NAME", help="delete one")


def run(
    arguments: argparse.Namespace,
    listing: Callable[[Dataset], Mapping[str, str | None]],
    create: Action,
    delete: Action,
) -> None:
    if arguments.name is not None and arguments.delete is not None:
        raise ValueError("Give a name to make, or --delete, but not both.")
    ds = open_dataset(arguments, write=arguments.name is not None or arguments.delete is not None)
    if arguments.delete is not None:
        was = listing(ds).get(arguments.delete)
        delete(ds, arguments.delete)
        text = f"Deleted {arguments.delete} (was {was or 'empty'})."
    elif arguments.name is not None:
        create(ds, arguments.name)
        text = f"Made {arguments.name} at {ds.commit_id or 'the start'}."
    else:
        text = table_text([[printable(n), (c or "-")[:SHORT_ID]] for n, c in listing(ds).items()])
    if arguments.json:
        print_json(listing(ds))
    elif text:
        say(*text.splitlines())
