"""Check every stored byte that any version needs. Exits with 1 if any is damaged."""

import argparse
from typing import Any

import tsf
from tsf.cli.log import SHORT_ID
from tsf.cli.output import print_json, say
from tsf.cli.target import add_url
from tsf.errors import CorruptionError, located
from tsf.storage import keys, open_store
from tsf.version_control.repository import Repository
from tsf.version_control.upkeep.verification import Problem, VerifyReport, verify
from tsf.wording import counted, rows_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_url(parser, at=False, writes=True)
    parser.add_argument("--repair", action="store_true", help="first mend what can be mended")
    parser.add_argument("--backup", metavar="URL", help="a copy for --repair to take objects from")


def run(arguments: argparse.Namespace) -> int:
    if arguments.backup is not None and not arguments.repair:
        raise ValueError("--backup is for --repair.")
    data: dict[str, Any]
    if arguments.repair:
        done = tsf.repair(
            arguments.url, backup=arguments.backup, single_writer=arguments.single_writer
        )
        problems, data = done.problems, {"mended": done.mended, "moved": done.moved}
        lines = [f"Put {branch} back to {commit}." for branch, commit in done.moved.items()]
        summary = f"Mended {counted(len(done.mended), 'object')}"
    else:
        report = _verify(arguments.url)
        problems, data, lines = report.problems, {"objects": report.objects}, []
        summary = f"Checked {counted(report.objects, 'object')}"
    if arguments.json:
        print_json({"ok": not problems, **data, "problems": problems})
    else:
        say(*lines, *map(_worded, problems), f"{summary}: {counted(len(problems), 'problem')}.")
    return int(bool(problems))


def _verify(url: str) -> VerifyReport:
    """It opens no version, since that may be just what is damaged."""
    store = open_store(url)
    with located(dataset=store.url):
        try:
            repository = Repository.open(store, single_writer=False)
        except CorruptionError:
            return VerifyReport([Problem(keys.MARKER, "is damaged")], 1)
        return verify(repository, None)


def _worded(problem: Problem) -> str:
    text = f"{problem.object} {problem.cause}"
    if problem.commit is None or not len(problem.rows):
        return text
    tensor = "every tensor" if problem.tensor is None else f"tensor {problem.tensor!r}"
    return f"{text}: {tensor}, rows {rows_text(problem.rows)} of {problem.commit[:SHORT_ID]}"
