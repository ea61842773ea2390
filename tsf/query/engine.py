"""DuckDB, locked down so that a statement can read only what it is handed."""

import os
import secrets
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cache, lru_cache
from typing import Any

import duckdb
import pyarrow as pa

from tsf.query.scans import Scan
from tsf.storage.per_process import PerProcess

try:  # Only through this can DuckDB learn a stream's length, and so hash a join's smaller side.
    from duckdb._sources import ArrowScanSource as _Source
except ImportError:
    _Source = object  # type: ignore[assignment, misc]

_SETTINGS = {
    "python_enable_replacements": False,
    "error_on_division_by_zero": False,
    "TimeZone": "UTC",
    "enable_external_access": False,
    "lock_configuration": True,
}
_NO_EXTENSIONS = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
}

# To start one takes longer than most statements. The serial one gives the same answer every time.
_databases: dict[bool, PerProcess[Any]] = {False: PerProcess(), True: PerProcess()}


def _start(serial: bool) -> Any:
    spill = os.path.join(tempfile.gettempdir(), f"tsf-query-{secrets.token_hex(8)}")
    config: dict[str, Any] = {**_NO_EXTENSIONS, "temp_directory": spill}
    database = duckdb.connect(config=config | {"threads": 1} if serial else config)
    for name, value in _SETTINGS.items():
        database.execute(f"SET GLOBAL {name} = {value!r}")
    return database


def _cursor(*, serial: bool = True) -> Any:
    """What is registered with it is its own."""
    return closing(_databases[serial].get(lambda: _start(serial)).cursor())


@lru_cache(1024)
def type_of(expression: str) -> str:
    """Of an expression that names no column. Empty if it has none."""
    with _cursor() as cursor:
        try:
            return str(cursor.sql(f"SELECT {expression}").types[0])
        except duckdb.Error:
            return ""


def types_in(schema: Any) -> list[str]:
    with _cursor() as cursor:
        cursor.register("empty", schema.empty_table())
        return list(map(str, cursor.sql("FROM empty").types))


def columns_of(table_function: str) -> dict[str, str]:
    """Their names and types. Raises DuckDB's error if the arguments do not fit."""
    with _cursor() as cursor:
        relation = cursor.sql(f"SELECT * FROM {table_function}")
        return dict(zip(relation.columns, map(str, relation.types), strict=True))


@cache
def functions() -> dict[str, str]:
    """The kind of each of DuckDB's own: `scalar`, `aggregate` and so on."""
    with _cursor() as cursor:
        listed = "SELECT DISTINCT function_name, function_type FROM duckdb_functions()"
        kinds = "function_type IN ('scalar', 'aggregate', 'macro', 'window')"
        return dict(cursor.sql(f"{listed} WHERE {kinds}").fetchall())


class Session:
    """One statement's tables and functions."""

    def __init__(self, cursor: Any) -> None:
        self._cursor = cursor
        self.failures: list[BaseException] = []
        """DuckDB would pass on only their text."""
        self.functions: list[str] = []
        self.streams: list[Any] = []

    @contextmanager
    def noting_failure(self) -> Iterator[None]:
        try:
            yield
        except GeneratorExit:
            raise
        except BaseException as error:
            self.failures.append(error)
            raise

    def add_table(self, name: str, table: Any) -> None:
        self._cursor.register(name, table)

    def add_scan(self, scan: Scan, *, may_stop: bool) -> None:
        def batches() -> Iterator[Any]:
            with self.noting_failure():
                yield from scan.batches(may_stop=may_stop)

        def reader() -> Any:
            self.streams.append(stream := batches())
            return pa.RecordBatchReader.from_batches(scan.schema, stream)

        self.add_table(scan.name, _Stream(scan, reader))

    def add_function(
        self, name: str, function: Callable[[Any], Any], takes: str, gives: str
    ) -> None:
        def call(column: Any) -> Any:
            with self.noting_failure():
                return function(column)

        self._cursor.create_function(
            name, call, [takes], gives, type="arrow", null_handling="special"
        )
        self.functions.append(name)

    def run(self, text: str, parameters: Mapping[str, Any], seed: int | None) -> Any:
        try:
            if seed is not None:
                self._cursor.execute("SELECT setseed(?)", [seed % 2**31 / 2**31]).fetchall()
            return self._cursor.sql(text, params=dict(parameters) or None).to_arrow_table()
        except (duckdb.Error, pa.ArrowException, OSError):
            if not self.failures:
                raise
        raise self.failures[0]


@contextmanager
def session(*, serial: bool) -> Iterator[Session]:
    with _cursor(serial=serial) as cursor:
        opened = Session(cursor)
        try:
            yield opened
        finally:
            for name in opened.functions:
                cursor.remove_function(name)
            for stream in opened.streams:
                stream.close()


class _Stream(_Source):
    """It can be read any number of times."""

    def __init__(self, scan: Scan, reader: Callable[[], Any]) -> None:
        self.obj, self._scan, self._reader = self, scan, reader

    def rows(self) -> int:
        return len(self._scan)

    def __arrow_c_schema__(self) -> object:
        return self._scan.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._reader().__arrow_c_stream__()
