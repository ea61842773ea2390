"""Check every stored byte that any version needs. Exits with 1 if any is damaged."""

import argparse

from tsf.cli.log import SHORT_ID
from tsf.cli.output import counted, print_json, rows_text, say
from tsf.cli.target import add_url
from tsf.errors import located
from tsf.storage import open_store
from tsf.version_control.repository import Repository
from tsf.version_control.upkeep.verification import Problem, verify


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_url(parser, at=False)


def run(arguments: argparse.Namespace) -> int:
    """It opens no version, since that may be just what is damaged."""
    store = open_store(arguments.url)
    with located(dataset=store.url):
        report = verify(Repository.open(store, single_writer=False), None)
    if arguments.json:
        print_json({"ok": report.ok, "objects": report.objects, "problems": report.problems})
    else:
        found = counted(len(report.problems), "problem")
        say(
            *map(_worded, report.problems), f"Checked {counted(report.objects, 'object')}: {found}."
        )
    return int(not report.ok)


def _worded(problem: Problem) -> str:
    text = f"{problem.object} {problem.cause}"
    if problem.commit is None or not len(problem.rows):
        return text
    tensor = "every tensor" if problem.tensor is None else f"tensor {problem.tensor!r}"
    return f"{text}: {tensor}, rows {rows_text(problem.rows)} of {problem.commit[:SHORT_ID]}"
