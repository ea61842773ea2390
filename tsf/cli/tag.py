"""List, make or delete tags."""

import argparse

from tsf import Dataset
from tsf.cli import naming


def add_arguments(parser: argparse.ArgumentParser) -> None:
    naming.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    naming.run(arguments, listing=lambda ds: ds.tags, create=Dataset.tag, delete=Dataset.delete_tag)
