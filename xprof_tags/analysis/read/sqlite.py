"""Reads whole columns from an SQLite file in which any table or column may be missing."""

from __future__ import annotations

import sqlite3
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from xprof_tags.analysis.model import Ints

_BATCH_ROWS = 50_000
_FETCH_THREADS = 4


class Database:
    """A read-only connection to an SQLite file."""

    def __init__(self, path: Path, report_progress: Callable[[float], None]) -> None:
        # `immutable` stops SQLite from creating a journal or a lock beside the file.
        self._uri = f"{path.as_uri()}?mode=ro&immutable=1"
        self._report_progress = report_progress
        self._connection = self._connect()
        self.execute = self._connection.execute
        self.close = self._connection.close

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._uri, uri=True)
        connection.text_factory = lambda raw: raw.decode(errors="backslashreplace")
        return connection

    def has_column(self, table: str, column: str) -> bool:
        """Return whether a table has the column. Views are ignored, as one could run for ever."""
        query = (
            "SELECT 1 FROM sqlite_master m, pragma_table_info(?1) c "
            "WHERE m.type = 'table' AND m.name = ?1 AND c.name = ?2"
        )
        return self.execute(query, (table, column)).fetchone() is not None

    def column_or_default(self, table: str, column: str, default: int | str) -> str:
        """Return an SQL expression for a column, with a default if it is NULL or missing."""
        return f"ifnull({column}, {default})" if self.has_column(table, column) else str(default)

    def batches(
        self, table: str, integers: Sequence[str], where: str = "1", text: str = "NULL"
    ) -> Iterator[tuple[list[Ints], list[str]]]:
        """Yield a table's rows in batches, as columns.

        `integers` are SQL expressions that are never NULL, and each gives one array. `text` is an
        SQL expression whose non-NULL values give the list of strings.

        On worker threads, SQLite joins each column into one string, which NumPy then parses. That
        takes a quarter of the time of fetching rows.
        """
        # `| 0` converts a value to an integer, and the dot keeps empty strings from being lost.
        joined = ", ".join(f"group_concat(({expression}) | 0)" for expression in integers)
        query = (
            f"SELECT {joined}, group_concat('.' || {text}, char(0)) FROM {table} "
            f"WHERE rowid BETWEEN ?1 AND ?1 + {_BATCH_ROWS - 1} AND {where}"
        )

        def fetch(first_rowid: int) -> Any:
            with closing(self._connect()) as connection:
                return connection.execute(query, [first_rowid]).fetchone()

        first_rowids = deque(self._first_rowids(table))
        batch_count = len(first_rowids)
        pending: deque[Future[Any]] = deque()
        with ThreadPoolExecutor(_FETCH_THREADS) as pool:
            for batches_done in range(1, batch_count + 1):
                while first_rowids and len(pending) < _FETCH_THREADS:
                    pending.append(pool.submit(fetch, first_rowids.popleft()))
                *columns, texts = pending.popleft().result()
                if columns[0] is not None:  # It is None if no row of the batch matched.
                    arrays = [np.fromstring(column, np.int64, sep=",") for column in columns]
                    yield arrays, texts[1:].split("\0.") if texts else []
                self._report_progress(batches_done / batch_count)

    def _first_rowids(self, table: str) -> Iterator[int]:
        """Yield the first rowid of each batch, skipping gaps in the rowids."""
        query = f"SELECT min(rowid) FROM {table} WHERE rowid >= ?"
        lower_bound = -(2**63)
        while (first := self.execute(query, [lower_bound]).fetchone()[0]) is not None:
            if first < lower_bound:  # A corrupt table would otherwise make this loop for ever.
                raise sqlite3.DatabaseError("its rows are out of order")
            yield first
            lower_bound = first + _BATCH_ROWS
