"""Reads Nsight Systems' SQLite exports, and its reports through `nsys export`.

An export holds the job's whole environment. Only the names of ranges and kernels are looked up.
"""

from __future__ import annotations

import sqlite3
import subprocess
from collections import defaultdict
from contextlib import closing
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from xprof_tags._base import names, nsys_program
from xprof_tags.analysis.model import NONE, ProcessBuilder, Ranges, Trace, TraceError
from xprof_tags.analysis.readers.files import File, ForeignFile
from xprof_tags.analysis.readers.sqlite import Database

_DATABASE, _REPORT = b"SQLite format 3\0", b"NVIDIA Tegra Profiler Report"
_MARK, _PUSH, _START, _DOMAIN = 34, 59, 60, 75
_KERNEL, _GRAPH = "CUPTI_ACTIVITY_KIND_KERNEL", "CUPTI_ACTIVITY_KIND_GRAPH_TRACE"
_LAUNCHES = ("CUPTI_ACTIVITY_KIND_RUNTIME", "CUPTI_ACTIVITY_KIND_DRIVER")
_ID_BITS = 0xFFFFFF  # A global id holds the pid in bits 24 to 47, and the tid below.
#: What torch's, Paddle's and the nvtx package's hooks give a range that has no colour.
_NO_COLORS = (0, 0xFF00, 0xFF)
_EVENTS, _UNNAMED = "NVTX_EVENTS", "(unnamed)"


def knows(head: bytes) -> bool:
    return head.startswith((_DATABASE, _REPORT))


def read(file: File, trace: Trace) -> None:
    is_report = file.head.startswith(_REPORT)
    with file.on_disk("input.nsys-rep" if is_report else "input.sqlite") as path:
        database = _export(file.path, path) if is_report else Path(path)
        try:
            with closing(Database(database, file.progress)) as db:
                _Reader(file.path, db, trace).read()
        except (sqlite3.Error, TypeError, ValueError, OverflowError, IndexError) as error:
            raise TraceError(f"{file.path}: the database is damaged ({error}).") from None


def _export(name: str, report: str) -> Path:
    nsys, database = nsys_program.find(), Path(report).with_suffix(".sqlite")
    if nsys is None:
        raise TraceError(
            f"{name}: reading it needs nsys, which isn't on PATH. Or, where nsys is, run "
            "`nsys export -t sqlite` on it and bring that file."
        )
    command = [nsys, "export", "-t", "sqlite", "-o", str(database), report]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode or not database.exists():
        said = nsys_program.last_words(done.stdout + done.stderr).replace(report, name)
        raise TraceError(
            f"{name}: nsys can't export it. It is damaged, or newer than nsys ({said})."
        )
    return database


def _distinct(values: Any) -> set[int]:
    """Quick where equal values come in runs."""
    return {*values[:1].tolist(), *values[1:][values[1:] != values[:-1]].tolist()}


class _Reader:
    def __init__(self, path: str, db: Database, trace: Trace) -> None:
        if not (db.has("StringIds", "value") or db.has(_EVENTS, "eventType")):
            raise ForeignFile(f"{path}: this database is no export of Nsight Systems.")
        self.path, self.db, self.trace = path, db, trace
        self.builders: dict[int, ProcessBuilder] = defaultdict(ProcessBuilder)
        self.unended = 0
        #: A range that never ended has a raw clock reading for its end, far beyond this.
        self.last = self.value("ANALYSIS_DETAILS", "duration", 2**61)
        self.has_strings = db.has("StringIds", "value")
        self.string = lru_cache(50_000)(self.look_up)

    def value(self, table: str, column: str, default: int) -> int:
        if not self.db.has(table, column):
            return default
        found = self.db.execute(f"SELECT max({column}) FROM {table}").fetchone()[0]
        return found if type(found) is int and 0 < found < 2**62 else default

    def look_up(self, string_id: int) -> str:
        query = "SELECT CAST(value AS TEXT) FROM StringIds WHERE id = ? AND value IS NOT NULL"
        found = self.has_strings and self.db.execute(query, [string_id]).fetchone()
        return str(found[0]) if found else _UNNAMED

    def read(self) -> None:
        if self.db.has(_EVENTS, "eventType"):
            self.read_ranges()
        self.read_kernels()
        offset = self.value("TARGET_INFO_SESSION_START_TIME", "utcEpochNs", 0)
        for pid, builder in self.builders.items():
            process = builder.finish(self.path, pid, offset)
            process.source = "nsys"
            self.trace.processes.append(process)
            if process.cut_short:
                self.trace.warnings.append(
                    f"{self.path}: rank {process.rank} was cut short, as the capture ended "
                    "inside its window. `run --until-exit` records every rank whole."
                )
        if self.unended:
            self.trace.warnings.append(f"{self.path}: {self.unended} ranges never ended: left out.")

    def read_own_domain(self) -> set[int]:
        """Returns each process's pid and its number for the domain, as one key."""
        column = partial(self.db.column, _EVENTS)
        domain = column("domainId", 0)
        rows = self.db.execute(
            f"SELECT eventType, (globalTid >> 24 & {_ID_BITS}) << 32 | {domain}, "
            f"{column('text', 'NULL')}, {column('textId', -1)}, start, {column('end', -1)}, "
            f"globalTid, {column('int64Value', 0)}, {column('category', 0)} FROM {_EVENTS} "
            f"WHERE {domain} != 0 AND eventType IN ({_DOMAIN}, {_MARK}, {_START})"
        ).fetchall()
        own = {
            r[1] for r in rows if r[0] == _DOMAIN and (r[2] or self.string(r[3])) == names.DOMAIN
        }
        for kind, key, text, text_id, *event in rows:
            if key in own and kind != _DOMAIN:
                self.add_own(text or self.string(text_id), *event)
        return own

    def add_own(self, name: str, start: int, end: int, where: int, payload: int, rank: int) -> None:
        builder = self.builders[where >> 24 & _ID_BITS]
        builder.facts["rank"] = max(int(rank) - 1, 0)
        if name == names.WORKER:
            builder.facts["worker"] = True
        elif name == names.EMPTY_FETCH:
            builder.empty_fetches.append(int(start))
        elif not start <= end <= self.last:
            builder.facts["cut_short"] = True
            if name == names.WINDOW and start <= self.last:
                builder.windows.fromlist([start, self.last, where & _ID_BITS, 0])
        elif name in (names.WINDOW, names.STEP):
            rows = builder.steps if name == names.STEP else builder.windows
            rows.fromlist([start, end, where & _ID_BITS, payload])

    def read_ranges(self) -> None:
        own_domain = cache(self.read_own_domain)  # called late, while the next batches are fetched
        column = partial(self.db.column, _EVENTS)
        text = column("text", "NULL")
        # Each number costs by its digits, and each column more than that. So the thread is
        # given against the last one, and small values share a column.
        thread = f"(globalTid & {2**48 - 1})"
        last = f"SELECT {thread} FROM {_EVENTS} ORDER BY rowid DESC LIMIT 1"
        usual = int(self.db.execute(f"SELECT ifnull(({last}), 0)").fetchone()[0])
        numbers = (
            "start",
            f"{column('end', 'start - 1')} - start",
            f"{thread} - {usual}",
            f"(({column('color', 0)} & {2**32 - 1}) << 24) | eventType"
            f" | (({column('domainId', 0)} & 0xFFFF) << 8)",
            f"CASE WHEN {text} IS NULL THEN {column('textId', -1)} ELSE -2 END",
        )
        wanted = f"eventType IN ({_MARK}, {_PUSH}, {_START}) AND start + globalTid IS NOT NULL"
        for (start, took, where, small, name), texts in self.db.batches(
            _EVENTS, numbers, wanted, text
        ):
            where += usual
            kind, color, pids = small & 0xFF, small >> 24, where >> 24
            color = np.where(np.isin(color, _NO_COLORS), NONE, color & 0xFFFFFF)
            end, overlaps = start + took * (kind != _MARK), (kind == _START).astype(np.int64)
            name, step = self.tags(name, texts)
            events = Ranges(start, end, where & _ID_BITS, name, step, color, overlaps)
            theirs = ~np.isin(pids << 32 | small >> 8 & 0xFFFF, list(own_domain()))
            ended = (kind != _MARK) & (took >= 0) & (start + took <= self.last)
            self.unended += int((theirs & ~ended & (kind != _MARK)).sum())
            for pid in _distinct(pids[theirs]):
                builder, here = self.builders[pid], theirs & (pids == pid)
                builder.blocks.append(events.take(np.flatnonzero(here & ended)))
                marks = events.take(np.flatnonzero(here & (kind == _MARK)))
                builder.marks.frombytes(np.column_stack(marks.columns()).tobytes())

    def tags(self, name: Any, texts: list[str]) -> Any:
        """Each event's name and step. `name` is a string's id, or -2 for the next of `texts`."""
        ids, index = np.unique(name, return_inverse=True)
        places = {text: place for place, text in enumerate(dict.fromkeys(texts), len(ids))}
        index[name == -2] = list(map(places.__getitem__, texts))
        names = [*map(self.string, ids.tolist()), *places]
        tags = np.array(list(map(self.trace.names.add_tag, names)), np.int64)
        return tags[:, 0][index], tags[:, 1][index]

    def read_kernels(self) -> None:
        tables = [table for table in (_KERNEL, _GRAPH) if self.db.has(table, "start")]
        # A correlation id is unique only within a process, and a graph's kernels share one.
        links, threads, moments = self.read_launches() if tables else np.zeros((3, 0), np.int64)
        for table in tables:
            column = partial(self.db.column, table)
            numbers = [column(each, 0) for each in ("globalPid", "correlationId", "deviceId")]
            # The short name may be just "Kernel".
            numbers += ["start", "end", column("demangledName", column("shortName", -1))]
            for columns, _ in self.db.batches(table, numbers, "end >= start"):
                where, correlation, device, start, end, name = columns
                pids = where >> 24 & _ID_BITS
                at = np.searchsorted(links[:-1], pids << 32 | correlation)
                at = np.where(links[at] == pids << 32 | correlation, at, -1)
                ids, index = np.unique(name, return_inverse=True)
                names = (self.string(each).removeprefix("void ") for each in ids.tolist())
                name = np.array(
                    [self.trace.names.add(n) if table == _KERNEL else NONE for n in names]
                )
                rows = np.column_stack([start, end, threads[at], name[index], moments[at], device])
                for pid in _distinct(pids):
                    self.builders[pid].kernels.frombytes(rows[pids == pid].tobytes())

    def read_launches(self) -> Any:
        """Each call's link, thread and start, by link. The last stands for a missing launch."""
        link = f"(globalTid >> 24 & {_ID_BITS}) << 32 | correlationId"
        numbers, whole = (link, f"globalTid & {_ID_BITS}", "start"), f"({link}) + start IS NOT NULL"
        parts = [np.zeros((0, 3), np.int64)]
        for table in _LAUNCHES:
            if self.db.has(table, "correlationId"):
                parts += [np.column_stack(c) for c, _ in self.db.batches(table, numbers, whole)]
        calls = np.concatenate(parts)
        return np.concatenate([calls[np.argsort(calls[:, 0], kind="stable")], [[NONE] * 3]]).T
