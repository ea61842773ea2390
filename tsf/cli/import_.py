"""Make a dataset of a folder, a table or an archive, or add one to a dataset."""

import argparse
import sys
import warnings

import tsf
from tsf.cli.output import print_json, say
from tsf.cli.target import add_single_writer, add_url
from tsf.dataset.summary import describe_tensors
from tsf.formats.catalog import FORMATS
from tsf.wording import counted, printable

_SHOWN_IGNORED = 10
_PASSED_ON = "append on_error root encoding header_row decimal date_format missing single_writer"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help="a file or folder, by its path or URL")
    add_url(parser, at=False)
    add("--format", choices=list(FORMATS), help="by default, the files tell")
    add("--append", action="store_true", help="add to the dataset that is there")
    add("--on-error", choices=["raise", "skip"], default="raise", help="what to do with a bad row")
    add("--types", nargs="+", action="extend", metavar="COLUMN=TYPE", help="an htype or a dtype")
    add("--root", metavar="FOLDER", help="where the files that the source names lie")
    add("--encoding", help="of text files, such as latin-1")
    add("--delimiter", metavar="CHARACTER", help=r"between a CSV file's cells; \t is a tab")
    add("--header-row", type=int, metavar="LINE", help="the line of the names; 0 if there is none")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y")
    add("--missing", nargs="*", metavar="TEXT", help="what stands for no value, beside nothing")
    add_single_writer(parser)


def run(arguments: argparse.Namespace) -> None:
    pairs = [pair.rpartition("=") for pair in arguments.types or ()]
    if not all(name for name, _, _ in pairs):
        raise ValueError("--types takes pairs such as species=class_label.")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        ds = tsf.import_from(
            arguments.source,
            arguments.url,
            arguments.format,
            types={name: kind for name, _, kind in pairs},
            delimiter="\t" if arguments.delimiter == r"\t" else arguments.delimiter,
            **{name: getattr(arguments, name) for name in _PASSED_ON.split()},
        )
    done = next(iter(ds.log())).metadata
    for message in (str(warning.message) for warning in caught):
        if not message.startswith("The import left out"):  # The summary lists them all.
            print("tsf:", printable(message), file=sys.stderr)
    if arguments.json:
        tensors = describe_tensors(ds._source.selection())
        print_json({"url": ds.url, "commit": ds.commit_id, **done, "tensors": tensors})
        return
    print(ds.summary(), end="\n\n")
    say(f"Imported {counted(done['rows'], 'row')} from {done['source']}, as {done['format']}.")
    for kind, most in (("skipped", None), ("ignored", _SHOWN_IGNORED)):
        if count := done[f"{kind}_count"]:
            lines = [f"  {item['source']}: {item['reason']}" for item in done[kind][:most]]
            say(f"{kind.title()} {count:,}:", *lines, *["  ..."] * (count > len(lines)))
