"""Keeps a spreadsheet from running text as a formula, by an apostrophe that can be taken off."""

import re

_RISKY = re.compile(r"'*([\t\r\n\ufeff]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])|'+\Z")


def escaped(text: str) -> str:
    return "'" + text if _RISKY.match(text) else text


def unescaped(cell: str) -> str:
    """An apostrophe alone is the empty text."""
    return cell[1:] if cell.startswith("'") and _RISKY.match(cell) else cell
