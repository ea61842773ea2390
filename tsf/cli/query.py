"""Run a SELECT on a dataset, and print its answer or write it to a file."""

import argparse
import json
import sys
from typing import Any

import tsf
from tsf.cli.output import print_json, say
from tsf.cli.target import add_url, open_dataset
from tsf.dataset.querying import pinned
from tsf.formats.tables import answers
from tsf.formats.target import staged
from tsf.storage.redact import without_password
from tsf.wording import counted, printable, size_text, table_text

_SHOWN_ROWS, _SHOWN_CHARACTERS = 40, 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_url(parser)
    parser.add_argument("statement", metavar="STATEMENT", help="a SELECT; the dataset is ds")
    pairs: dict[str, Any] = {"action": "append", "default": [], "type": _pair}
    parser.add_argument("--bind", **pairs, metavar="NAME=VALUE", help="a :parameter: JSON, or text")
    parser.add_argument(
        "--table",
        **pairs,
        metavar="NAME=PLACE",
        help="a table to join: a dataset, @VERSION of this one, or Parquet, CSV or JSON Lines",
    )
    parser.add_argument("--output", metavar="PATH", help="a new file to write")
    parser.add_argument(
        "--format", choices=list(answers.WRITERS), help="by default, PATH's extension"
    )
    parser.add_argument("--explain", action="store_true", help="only show what would be read")


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise argparse.ArgumentTypeError(f"{text!r} has no NAME= in front")
    return name, value


def run(arguments: argparse.Namespace) -> int:
    try:
        _answer(arguments)
    except tsf.QueryError as error:  # Its lines must stay apart, for one points into another.
        print(*map(printable, f"tsf: {error}".split("\n")), sep="\n", file=sys.stderr)
        return 1
    return 0


def _answer(arguments: argparse.Namespace) -> None:
    from tsf.query.explaining import explain, preview  # DuckDB is slow to import.

    format = _format(arguments)
    ds, text = open_dataset(arguments), arguments.statement
    bindings = {name: _value(value) for name, value in arguments.bind}
    bindings |= {name: _table(arguments, place) for name, place in arguments.table}
    if arguments.explain:
        _print_reads(explain(ds._source.selection(), text, pinned(bindings)), arguments.json)
    elif format is None:
        _print_table(preview(ds._source.selection(), text, pinned(bindings), _SHOWN_ROWS))
    elif arguments.output is None:
        answers.WRITERS[format](ds.sql(text, **bindings), sys.stdout.buffer)
    else:
        with staged(arguments.output, ("",), None) as target:
            answer = ds.sql(text, **bindings)
            with target.path(target.file_name or f"answer.{format}").open("xb") as file:
                answers.WRITERS[format](answer, file)
        path = without_password(arguments.output)
        if arguments.json:
            print_json({"path": path, "format": format, "rows": len(answer)})
        else:
            say(f"Wrote {counted(len(answer), 'row')} to {path}, as {format}.")


def _format(arguments: argparse.Namespace) -> str | None:
    """None for a table on the screen."""
    if arguments.output is None:
        if arguments.format == "parquet" and sys.stdout.isatty():
            raise ValueError("Parquet is not for the screen. Give an --output.")
        return arguments.format or ("json" if arguments.json else None)
    format: str = arguments.format or arguments.output.rpartition(".")[2].lower()
    if format not in answers.WRITERS:
        raise ValueError(f"Choose a --format: {', '.join(answers.WRITERS)}.")
    return format


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _table(arguments: argparse.Namespace, place: str) -> Any:
    if place.startswith("@"):
        return open_dataset(argparse.Namespace(**vars(arguments) | {"at": place[1:]}))
    if answers.format_of(place) is None and tsf.exists(place):
        return tsf.open(place, read_only=True, allow_links=arguments.allow_links)
    return answers.files_at(place)


def _print_reads(reads: list[Any], as_json: bool) -> None:
    if as_json:
        print_json(reads)
    elif not reads:
        say("No tensor is read.")
    else:
        lines = [[x.table, x.tensor, x.reads, x.of, size_text(x.most_bytes)] for x in reads]
        head = ["table", "tensor", "reads", "of", "at most"]
        print(table_text([head, *([*map(printable, line)] for line in lines)]))


def _print_table(table: Any) -> None:
    is_cut = len(table) == _SHOWN_ROWS
    lines = [table.column_names, *(map(_cell, row.values()) for row in table.to_pylist())]
    print(table_text([[*map(printable, line)] for line in lines]))
    say(f"({counted(len(table), 'row')}{'; without a LIMIT, no more are shown' if is_cut else ''})")


def _cell(value: Any) -> str:
    text = "NULL" if value is None else f"{value:.7g}" if isinstance(value, float) else str(value)
    return text if len(text) <= _SHOWN_CHARACTERS else text[: _SHOWN_CHARACTERS - 3] + "..."
