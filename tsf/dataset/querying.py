"""SQL, for datasets and views."""

from typing import TYPE_CHECKING, Any

from tsf.dataset.front import Front, view_of

if TYPE_CHECKING:
    import pyarrow

    from tsf.dataset.view import View


class Queryable(Front):
    def query(self, tql: str, /, **bindings: Any) -> "View":
        """The rows that a `SELECT` picks, in this order unless it orders them.

        `FROM` is optional; these rows are `ds`. A binding is a `:parameter`, or a table to join:
        a dataset, a view, a DataFrame, or an Arrow table or dataset.
        """
        from tsf.query.running import select  # DuckDB is slow to import.

        return view_of(select(self._source.selection(), tql, pinned(bindings)))

    def sql(self, tql: str, /, **bindings: Any) -> "pyarrow.Table":
        """The answer to any `SELECT`, aggregates included. It takes what `query` takes."""
        from tsf.query.running import table

        return table(self._source.selection(), tql, pinned(bindings))


def pinned(bindings: dict[str, Any]) -> dict[str, Any]:
    """With each dataset or view as its rows are now."""
    return {
        name: value._source.selection() if isinstance(value, Queryable) else value
        for name, value in bindings.items()
    }
