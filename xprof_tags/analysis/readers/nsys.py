"""Reads Nsight Systems' SQLite exports, and its reports through `nsys export`.

An export holds the job's whole environment. Only the names of ranges and kernels are looked up.
"""

from __future__ import annotations

import sqlite3
import subprocess
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from xprof_tags import _names, _nsys
from xprof_tags.analysis.model import NONE, ProcessBuilder, Trace, TraceError
from xprof_tags.analysis.readers.files import File, ForeignFile

_DATABASE, _REPORT = b"SQLite format 3\0", b"NVIDIA Tegra Profiler Report"
_MARK, _PUSH, _START, _DOMAIN = 34, 59, 60, 75
_KERNEL, _GRAPH = "CUPTI_ACTIVITY_KIND_KERNEL", "CUPTI_ACTIVITY_KIND_GRAPH_TRACE"
_LAUNCHES = ("CUPTI_ACTIVITY_KIND_RUNTIME", "CUPTI_ACTIVITY_KIND_DRIVER")
_ID_BITS = 0xFFFFFF  # A global id holds the pid in bits 24 to 47, and the tid below.
#: What torch's, Paddle's and the nvtx package's hooks give a range that has no colour.
_NO_COLORS = (NONE, 0xFF00, 0xFF)


def knows(head: bytes) -> bool:
    return head.startswith((_DATABASE, _REPORT))


def read(file: File, trace: Trace) -> None:
    is_report = file.head.startswith(_REPORT)
    with file.on_disk("input.nsys-rep" if is_report else "input.sqlite") as path:
        database = _export(file.path, path) if is_report else Path(path)
        # `immutable` keeps SQLite from making a journal or a lock beside the file.
        address = f"{database.as_uri()}?mode=ro&immutable=1"
        try:
            with closing(sqlite3.connect(address, uri=True)) as db:
                db.text_factory = lambda raw: raw.decode(errors="backslashreplace")
                _Reader(file, db, trace).read()
        except (sqlite3.Error, TypeError, ValueError, OverflowError) as error:
            raise TraceError(f"{file.path}: the database is damaged ({error}).") from None


def _export(name: str, report: str) -> Path:
    nsys, database = _nsys.find(), Path(report).with_suffix(".sqlite")
    if nsys is None:
        raise TraceError(
            f"{name}: reading it needs nsys, which isn't on PATH. Or, where nsys is, run "
            "`nsys export -t sqlite` on it and bring that file."
        )
    command = [nsys, "export", "-t", "sqlite", "-o", str(database), report]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode or not database.exists():
        said = _nsys.last_words(done.stdout + done.stderr).replace(report, name)
        raise TraceError(
            f"{name}: nsys can't export it. It is damaged, or newer than nsys ({said})."
        )
    return database


class _Reader:
    def __init__(self, file: File, db: sqlite3.Connection, trace: Trace) -> None:
        self.file, self.db, self.trace = file, db, trace
        self.builders: dict[int, ProcessBuilder] = defaultdict(ProcessBuilder)
        self.unended: Counter[int] = Counter()
        # Tables and columns come and go with the version and the flags.
        tables = [row[0] for row in db.execute("SELECT name FROM sqlite_master WHERE type='table'")]
        if "StringIds" not in tables and "NVTX_EVENTS" not in tables:
            raise ForeignFile(f"{file.path}: this database is no export of Nsight Systems.")
        self.columns = {
            table: {row[0] for row in db.execute("SELECT name FROM pragma_table_info(?)", [table])}
            for table in tables
        }
        #: A range that never ended has a raw clock reading for its end, far beyond this.
        self.last = self.value("ANALYSIS_DETAILS", "duration", 2**61)

    def has(self, table: str, column: str) -> bool:
        return column in self.columns.get(table, ())

    def column(self, table: str, name: str, default: int = NONE) -> str:
        return f"ifnull(e.{name}, {default})" if self.has(table, name) else str(default)

    def value(self, table: str, column: str, default: int) -> int:
        if not self.has(table, column):
            return default
        found = self.db.execute(f"SELECT max({column}) FROM {table}").fetchone()[0]
        return found if type(found) is int and 0 < found < 2**62 else default

    def string(self, table: str, *columns: str) -> str:
        """SQL for the first string that these columns hold or point at."""
        choices = [
            "e.text" if name == "text" else f"(SELECT value FROM StringIds WHERE id = e.{name})"
            for name in columns
            if self.has(table, name) and (name == "text" or "StringIds" in self.columns)
        ]
        return f"CAST(coalesce({', '.join([*choices, 'NULL'])}, '(unnamed)') AS TEXT)"

    def batches(self, query: str, table: str) -> Iterator[list[Any]]:
        total, done = self.db.execute(f"SELECT max(rowid) FROM {table}").fetchone()[0] or 1, 0
        cursor = self.db.execute(query)
        while rows := cursor.fetchmany(20_000):
            yield rows
            done += len(rows)
            self.file.progress(min(done / total, 1))

    def read(self) -> None:
        if self.has("NVTX_EVENTS", "eventType"):
            self.read_ranges()
        self.read_kernels()
        offset = self.value("TARGET_INFO_SESSION_START_TIME", "utcEpochNs", 0)
        for pid, builder in self.builders.items():
            process = builder.finish(self.file.path, pid, offset)
            process.source = "nsys"
            self.trace.processes.append(process)
            if process.cut_short:
                self.trace.warnings.append(
                    f"{self.file.path}: rank {process.rank} was cut short, as the capture ended "
                    "inside its window. `run --until-exit` records every rank whole."
                )
        if count := sum(self.unended.values()):
            self.trace.warnings.append(f"{self.file.path}: {count} ranges never ended: left out.")

    def read_ranges(self) -> None:
        table = "NVTX_EVENTS"
        name, pid = self.string(table, "text", "textId"), f"(e.globalTid >> 24 & {_ID_BITS})"
        domain = self.column(table, "domainId", 0)
        query = f"SELECT {pid}, {domain} FROM {table} e WHERE eventType = {_DOMAIN} AND {name} = ?"
        found = self.db.execute(query, [_names.DOMAIN])
        own = ", ".join(str(int(process) << 32 | int(number)) for process, number in found)
        is_own = f"({domain} != 0 AND ({pid} << 32 | {domain}) IN ({own}))"
        end = f"iif(eventType = {_MARK}, start, {self.column(table, 'end')})"
        common = f"{name}, start, {end}, globalTid"
        source = f"FROM {table} e WHERE eventType IN ({_MARK}, {_PUSH}, {_START})"
        source += " AND globalTid IS NOT NULL"

        extra = f"{self.column(table, 'int64Value', 0)}, {self.column(table, 'category', 0)}"
        for row in self.db.execute(
            f"SELECT {common}, {extra} {source} AND {is_own}" if own else ""
        ):
            self.add_own(*row)
        query = f"SELECT {common}, {self.column(table, 'color')}, eventType {source}"
        for rows in self.batches(query + f" AND NOT {is_own}" * bool(own), table):
            names, *numbers = zip(*rows, strict=True)
            tags = np.array(list(map(self.trace.names.add_tag, names)), np.int64)
            self.add_ranges(tags, *np.array(numbers, np.int64))

    def add_ranges(
        self, tags: Any, start: Any, end: Any, where: Any, color: Any, kind: Any
    ) -> None:
        color = np.where(np.isin(color, _NO_COLORS), NONE, color & 0xFFFFFF)
        rows = np.column_stack([start, end, where & _ID_BITS, tags, color, kind == _START])
        pids, ended = where >> 24 & _ID_BITS, (start <= end) & (end <= self.last)
        for pid in np.unique(pids).tolist():
            builder, here = self.builders[pid], pids == pid
            builder.ranges.frombytes(rows[here & ended & (kind != _MARK)].tobytes())
            builder.marks.frombytes(rows[here & (kind == _MARK)].tobytes())
            self.unended[pid] += int((here & ~ended & (kind != _MARK)).sum())

    def add_own(self, name: str, start: int, end: int, where: int, payload: int, rank: int) -> None:
        builder = self.builders[where >> 24 & _ID_BITS]
        builder.facts["rank"] = max(int(rank) - 1, 0)
        if name == _names.WORKER:
            builder.facts["worker"] = True
        elif name == _names.EMPTY_FETCH:
            builder.empty_fetches.append(int(start))
        elif not start <= end <= self.last:
            builder.facts["cut_short"] = True
            if name == _names.WINDOW and start <= self.last:
                builder.windows.fromlist([start, self.last, where & _ID_BITS, 0])
        elif name in (_names.WINDOW, _names.STEP):
            rows = builder.steps if name == _names.STEP else builder.windows
            rows.fromlist([start, end, where & _ID_BITS, payload])

    def read_kernels(self) -> None:
        tables = [table for table in (_KERNEL, _GRAPH) if self.has(table, "start")]
        # A correlation id is unique only within a process, and a graph's kernels share one.
        links, threads, moments = self.read_launches() if tables else np.zeros((3, 0), np.int64)
        for table in tables:
            name = self.string(table, "demangledName", "shortName")  # the short one may be "Kernel"
            numbers = ("globalPid", "correlationId", "deviceId")
            wanted = ", ".join(self.column(table, column, 0) for column in numbers)
            for rows in self.batches(f"SELECT {name}, start, end, {wanted} FROM {table} e", table):
                names, *columns = zip(*rows, strict=True)
                start, end, where, correlation, device = np.array(columns, np.int64)
                pids = where >> 24 & _ID_BITS
                at = np.searchsorted(links[:-1], pids << 32 | correlation)
                at = np.where(links[at] == pids << 32 | correlation, at, -1)
                index = [self.trace.names.add(each.removeprefix("void ")) for each in names]
                index = index if table == _KERNEL else [NONE] * len(index)
                events = np.column_stack([start, end, threads[at], index, moments[at], device])
                for pid in np.unique(pids).tolist():
                    chosen = events[(pids == pid) & (start <= end)]
                    self.builders[pid].kernels.frombytes(chosen.tobytes())

    def read_launches(self) -> Any:
        """Each call's link, thread and start, by link. The last stands for a missing launch."""
        parts = [np.zeros((0, 3), np.int64)]
        for table in _LAUNCHES:
            if self.has(table, "correlationId"):
                query = (
                    f"SELECT (globalTid >> 24 & {_ID_BITS}) << 32 | correlationId, globalTid & "
                    f"{_ID_BITS}, start FROM {table} WHERE globalTid + correlationId IS NOT NULL"
                )
                parts += [np.array(rows, np.int64) for rows in self.batches(query, table)]
        calls = np.concatenate(parts)
        return np.concatenate([calls[np.argsort(calls[:, 0], kind="stable")], [[NONE] * 3]]).T
