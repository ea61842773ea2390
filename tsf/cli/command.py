"""How a command is declared, and the arguments that several commands share."""

import argparse
from collections.abc import Callable
from typing import Any, NamedTuple

import tsf

FOUND, FAILED = 1, 3

Run = Callable[[argparse.Namespace], bool | None]
"""Its docstring is its help. It returns True to exit with `FOUND`."""


class UsageError(Exception):
    """Arguments that do not go together."""


class Argument:
    """What `add_argument` takes. Its help ends with its default, or says that it may repeat."""

    def __init__(self, *names: str, help: str, **options: Any) -> None:
        if options.get("action") == "append":
            help += "; may be repeated"
        elif "default" in options:
            help += f" (default: {options['default']})"
        self.names, self.options = names, {"help": help, **options}


class Command(NamedTuple):
    run: Run
    arguments: tuple[Argument, ...]


def command(*arguments: Argument) -> Callable[[Run], Command]:
    return lambda run: Command(run, arguments)


def switch(*names: str, help: str) -> Argument:
    return Argument(*names, action="store_true", help=help)


def repeated(name: str, metavar: str, help: str, **options: Any) -> Argument:
    """One value for each use, so that it never swallows the arguments after it."""
    return Argument(name, action="append", metavar=metavar, help=help, **options)


def count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is no whole number from 0 up")
    return int(text)


def pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise argparse.ArgumentTypeError(f"{text!r} has no name and = in front")
    return name, value


URL = Argument("url", metavar="URL", help="the dataset: a path, s3://bucket/key or any fsspec URL")
AT = Argument("--at", metavar="VERSION", default="main", help="the branch, tag or commit to read")
TENSOR = repeated("--tensor", "NAME", "read this tensor, rather than all")
ALLOW_LINKS = repeated("--allow-links", "PLACE", "follow links into this folder or URL prefix")
SINGLE_WRITER = switch(
    "--single-writer",
    help="promise that nobody else writes, which allows a server without conditional writes",
)


def open_dataset(
    arguments: argparse.Namespace, version: str | None = None, *, write: bool = False
) -> tsf.Dataset:
    return tsf.open(
        arguments.url,
        version=version,
        read_only=not write,
        allow_links=getattr(arguments, "allow_links", None),
        single_writer=write and arguments.single_writer,
    )
