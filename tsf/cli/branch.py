"""List, start or delete branches."""

import argparse

from tsf import Dataset
from tsf.cli import naming


def add_arguments(parser: argparse.ArgumentParser) -> None:
    naming.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    naming.run(
        arguments,
        listing=lambda ds: ds.branches,
        create=lambda ds, name: ds.checkout(name, create=True),
        delete=Dataset.delete_branch,
    )
