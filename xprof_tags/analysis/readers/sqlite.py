"""Reads whole columns of an SQLite file, whose tables and columns may or may not be there."""

from __future__ import annotations

import sqlite3
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from xprof_tags.analysis.model import Ints

_BATCH, _THREADS = 50_000, 4


class Database:
    def __init__(self, path: Path, progress: Callable[[float], None]) -> None:
        # `immutable` keeps SQLite from making a journal or a lock beside the file.
        self._address = f"{path.as_uri()}?mode=ro&immutable=1"
        self._progress = progress
        self._db = self._connect()
        self.execute = self._db.execute
        self.close = self._db.close

    def _connect(self) -> sqlite3.Connection:
        db = sqlite3.connect(self._address, uri=True)
        db.text_factory = lambda raw: raw.decode(errors="backslashreplace")
        return db

    def has(self, table: str, column: str) -> bool:
        """Views don't count: one could run for ever."""
        query = (
            "SELECT 1 FROM sqlite_master m, pragma_table_info(?1) c "
            "WHERE m.type = 'table' AND m.name = ?1 AND c.name = ?2"
        )
        return self.execute(query, (table, column)).fetchone() is not None

    def column(self, table: str, name: str, default: int | str) -> str:
        """SQL for a column, with a default for where it is empty or missing."""
        return f"ifnull({name}, {default})" if self.has(table, name) else str(default)

    def batches(
        self, table: str, numbers: Sequence[str], where: str = "1", text: str = "NULL"
    ) -> Iterator[tuple[list[Ints], list[str]]]:
        """Columns of whole numbers, none of them NULL, and the values of `text` that aren't.

        SQLite joins each column into one string for NumPy to parse, on other threads. That
        takes a quarter of the time of fetching rows.
        """
        joined = ", ".join(f"group_concat(({each}) | 0)" for each in numbers)
        query = (
            f"SELECT {joined}, group_concat('.' || {text}, char(0)) FROM {table} "
            f"WHERE rowid BETWEEN ?1 AND ?1 + {_BATCH - 1} AND {where}"
        )

        def fetch(first: int) -> Any:
            with closing(self._connect()) as db:
                return db.execute(query, [first]).fetchone()

        starts = deque(self._starts(table))
        count, queue = len(starts), deque[Future[Any]]()
        with ThreadPoolExecutor(_THREADS) as pool:
            for done in range(count):
                while starts and len(queue) < _THREADS:
                    queue.append(pool.submit(fetch, starts.popleft()))
                *columns, texts = queue.popleft().result()
                if columns[0] is not None:
                    parsed = [np.fromstring(each, np.int64, sep=",") for each in columns]
                    yield parsed, texts[1:].split("\0.") if texts else []
                self._progress((done + 1) / count)

    def _starts(self, table: str) -> Iterator[int]:
        query, after = f"SELECT min(rowid) FROM {table} WHERE rowid >= ?", -(2**63)
        while (first := self.execute(query, [after]).fetchone()[0]) is not None:
            if first < after:
                raise sqlite3.DatabaseError("its rows are out of order")
            yield first
            after = first + _BATCH
