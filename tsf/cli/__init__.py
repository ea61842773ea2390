"""The `tsf` command: arguments in, text out."""

import argparse
import os
import sys
from collections.abc import Sequence

import tsf
from tsf import progress
from tsf.cli import (
    branch,
    compact,
    copy,
    diff,
    export,
    gc,
    import_,
    info,
    inspect,
    log,
    merge,
    profile,
    query,
    tag,
    verify,
    view,
)
from tsf.dataset.progress_bar import ProgressBar
from tsf.wording import printable

# Each has `add_arguments(parser)`, and `run(arguments)`, which may return an exit status.
_COMMANDS = [
    info,
    import_,
    export,
    log,
    diff,
    branch,
    tag,
    merge,
    query,
    view,
    inspect,
    profile,
    copy,
    compact,
    gc,
    verify,
]


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0, or 1 after an error. Wrong arguments exit with 2."""
    arguments = _parser().parse_args(argv)
    try:
        with ProgressBar(sys.stderr) as bar, progress.reported_to(bar.show):
            status: int | None = arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # As under `| head`. Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (tsf.Error, ValueError, OSError) as error:
        print("tsf:", *map(printable, str(error).splitlines()), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return status or 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("tsf", description="Work with tsf datasets.")
    parser.add_argument("--version", action="version", version=f"tsf {tsf.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for module in _COMMANDS:
        name = module.__name__.rpartition(".")[2].rstrip("_")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print JSON")
        command.set_defaults(run=module.run)
    return parser
