"""The arguments that say which dataset, and which version of it, a command is about."""

import argparse

import tsf


def add_url(parser: argparse.ArgumentParser, *, at: bool = True, writes: bool = False) -> None:
    parser.add_argument("url", metavar="URL", help="a path, s3://bucket/key or fsspec URL")
    if at:
        parser.add_argument("--at", metavar="VERSION", help="a branch, tag or commit; default main")
    parser.add_argument(
        "--allow-links", action="append", metavar="PLACE", help="follow links into this place"
    )
    if writes:
        add_single_writer(parser)


def add_single_writer(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--single-writer", action="store_true", help="allow a server without conditional writes"
    )


def open_dataset(arguments: argparse.Namespace, *, write: bool = False) -> tsf.Dataset:
    return tsf.open(
        arguments.url,
        version=getattr(arguments, "at", None),
        read_only=not write,
        allow_links=arguments.allow_links,
        single_writer=write and arguments.single_writer,
    )
