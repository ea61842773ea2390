import pytest


@pytest.fixture
def found():
    """The tensor and rows of each finding of one kind, or of every kind by its name."""

    def found(rows, kind=None, **options):
        by_kind = {}
        for finding in rows.inspect(**options).findings:
            by_kind.setdefault(finding.kind, []).append((finding.tensor, finding.rows))
        return by_kind if kind is None else by_kind.get(kind, [])

    return found
