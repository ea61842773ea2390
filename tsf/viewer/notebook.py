"""Datasets, views and diffs as HTML for a notebook. It has no script, and takes its colours."""

from collections.abc import Iterable, Sequence
from html import escape

from tsf.table.selection import Selection
from tsf.version_control.changes import Changes
from tsf.viewer import cells
from tsf.viewer.comparison import Comparison
from tsf.wording import counted

_ROWS, _TENSORS = 5, 12
_CHARACTERS, _CHARACTERS_IN_A_DIFF = 32, 72
_THUMBNAILS = cells.Detail(size=96, drawn=False)

_CELL = "text-align:left;white-space:nowrap;padding:4px 16px 4px 8px;border-bottom:1px solid #8883"
_PICTURE = "max-height:64px;max-width:none"
_QUIET = "opacity:.65"


def rows_html(title: str, notes: Sequence[str], rows: Selection, tensors: list[list[str]]) -> str:
    """`tensors` is a table of text, with its headings first."""
    parts = [_heading(title, notes)]
    if len(tensors) > 1:
        parts.append(_table(tensors[0], [map(escape, line) for line in tensors[1:]]))
    if len(rows) and (names := list(rows.snapshot.columns)[:_TENSORS]):
        first = rows[:_ROWS]
        lines = zip(first.positions, *cells.read(first, names, _THUMBNAILS), strict=True)
        parts.append(_table(["row", *names], ([str(n), *map(_cell, row)] for n, *row in lines)))
        parts.append(_more(len(rows) - len(first), "row"))
    return f"<div>{''.join(parts)}</div>"


def diff_html(changes: Changes) -> str:
    comparison = Comparison(changes)
    summary = comparison.summary()
    counts = [f"{counted(n, 'row')} {change}" for change, n in summary["counts"].items() if n]
    parts = [_heading("Diff", counts or ["No row changed"])]
    if summary["schema"]:
        parts.append(_table(["schema"], ([escape(change)] for change in summary["schema"])))
    lines = []
    for name, _ in summary["tensors"][:_TENSORS]:
        first = comparison.updated_in(name)[:_ROWS]
        (old,), (new,) = (
            read(first, [name], _THUMBNAILS) for read in (comparison.before, cells.read)
        )
        for position, was, now in zip(first.positions, old, new, strict=True):
            sides = (_cell(side, _CHARACTERS_IN_A_DIFF) for side in (was, now))
            lines.append([escape(name), str(position), *sides])
    if lines:
        parts.append(_table(["tensor", "row", "old", "new"], lines))
        parts.append(_more(sum(count for _, count in summary["tensors"]) - len(lines), "cell"))
    return f"<div>{''.join(parts)}</div>"


def _heading(title: str, notes: Sequence[str]) -> str:
    return (
        f'<p><b>{escape(title)}</b> <span style="{_QUIET}">{escape(" · ".join(notes))}</span></p>'
    )


def _table(headings: Sequence[str], lines: Iterable[Iterable[str]]) -> str:
    """The headings are text, and the lines' cells are HTML."""
    head = "".join(f'<th style="{_CELL}">{escape(heading)}</th>' for heading in headings)
    body = "".join(
        "<tr>" + "".join(f'<td style="{_CELL}">{cell}</td>' for cell in line) + "</tr>"
        for line in lines
    )
    style = "border-collapse:collapse;margin:8px 0"
    # Without those classes, a notebook would typeset whatever stands between two dollar signs.
    return (
        f'<div style="overflow-x:auto">'
        f'<table class="tex2jax_ignore mathjax_ignore" style="{style}">'
        f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>"
    )


def _cell(cell: cells.CellData | None, most: int = _CHARACTERS) -> str:
    assert cell is not None
    text = cell["text"]
    text = escape(text if len(text) <= most else text[:most] + "…")
    if "src" in cell:
        return f'<img src="{cell["src"]}" alt="{text}" title="{text}" style="{_PICTURE}">'
    if cell["kind"] == "damaged":
        return f'<span style="{_QUIET}">{cell["title"]}: {text}</span>'
    return f'<span style="{_QUIET}">{text}</span>' if cell["kind"] in ("none", "unread") else text


def _more(count: int, noun: str) -> str:
    return f'<p style="{_QUIET}">and {counted(count, f"more {noun}")}</p>' if count else ""
