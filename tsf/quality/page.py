"""The report as HTML."""

from collections.abc import Sequence
from html import escape

from tsf.quality.findings import Finding
from tsf.quality.text import Profile, report_text
from tsf.table.selection import Selection


def fragment(rows: Selection, profiles: Sequence[Profile], findings: Sequence[Finding]) -> str:
    return f"<pre>{escape(report_text(rows, profiles, findings))}</pre>"


whole_page = fragment
