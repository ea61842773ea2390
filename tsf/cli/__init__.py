"""The `tsf` command: arguments in, text out."""

import argparse
import os
import sys
from collections.abc import Sequence

import tsf
from tsf.cli import info, log, profile

_COMMANDS = {"info": info, "log": log, "profile": profile}


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0, or 1 after an error. Wrong arguments exit with 2."""
    arguments = _parser().parse_args(argv)
    try:
        ds = tsf.open(arguments.url, version=arguments.at, read_only=True)
        _COMMANDS[arguments.command].run(ds, arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # As under `| head`. Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (tsf.Error, ValueError, OSError) as error:
        print(f"tsf: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("tsf", description="Look at a tsf dataset.")
    parser.add_argument("--version", action="version", version=f"tsf {tsf.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.add_argument("url", metavar="URL", help="a path, s3://bucket/key or fsspec URL")
        command.add_argument(
            "--at", metavar="VERSION", help="a branch, tag or commit; default main"
        )
        command.add_argument("--json", action="store_true", help="print JSON")
        module.add_arguments(command)
    return parser
