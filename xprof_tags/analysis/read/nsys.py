"""Reads Nsight Systems' SQLite exports, and its `.nsys-rep` reports through `nsys export`.

An export's string table holds the job's whole environment, which may contain secrets. Only the
names of ranges and kernels are ever looked up in it. Of the metadata, which holds the environment
too, only the host's name and the command are read.
"""

from __future__ import annotations

import re
import shlex
import sqlite3
import subprocess
from collections import defaultdict
from collections.abc import Collection
from contextlib import closing
from functools import cache, lru_cache, partial, reduce
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from xprof_tags._base import names, nsys_program
from xprof_tags.analysis.model import NONE, Ranges, Trace, TraceError
from xprof_tags.analysis.model.text import pluralize
from xprof_tags.analysis.read import device_events
from xprof_tags.analysis.read.builder import ProcessBuilder
from xprof_tags.analysis.read.files import InputFile, NotATraceError
from xprof_tags.analysis.read.sqlite import Database

_SQLITE_MAGIC = b"SQLite format 3\0"
_REPORT_MAGIC = b"NVIDIA Tegra Profiler Report"
#: Is near the start of a `.qdstrm`, the raw recording, which only nsys itself can convert.
STREAM_MAGIC = b"NVIDIA Nsight Systems Stream"

_NVTX_TABLE = "NVTX_EVENTS"
_KERNEL_TABLE = "CUPTI_ACTIVITY_KIND_KERNEL"
_GRAPH_TABLE = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE"
_COPY_TABLES = ("CUPTI_ACTIVITY_KIND_MEMCPY", "CUPTI_ACTIVITY_KIND_MEMSET")
#: Other tables of work on a GPU, which are not read.
_UNREAD_TABLE = re.compile(
    r"CUPTI_ACTIVITY_KIND_(?!(KERNEL|MEMCPY|MEMSET)$)\w*(KERNEL|MEMCPY|MEMSET|DECOMPRESS)\w*"
    r"|\w+_WORKLOAD",
    re.ASCII,
)
_LAUNCH_TABLES = ("CUPTI_ACTIVITY_KIND_RUNTIME", "CUPTI_ACTIVITY_KIND_DRIVER")

# The values of `eventType` in the NVTX table.
_MARK = 34
_PUSH_POP_RANGE = 59
_START_END_RANGE = 60
_DOMAIN_CREATE = 75

#: A global id holds the pid in bits 24 to 47, and the tid in bits 0 to 23.
_ID_MASK = 0xFFFFFF
#: The colours that torch, Paddle and the nvtx package give to a range that has none.
_DEFAULT_COLORS = (0, 0xFF00, 0xFF)
#: Takes the place of a string id when the event has its name in the `text` column.
_INLINE_TEXT = -2
_UNNAMED = "(unnamed)"
#: Under `xprof-tags run`, nsys starts a placeholder and not the job. It has had two names.
_PLACEHOLDER = re.compile(r"xprof_tags/(cli/run/programs/placeholder|_run/relay)\.py")
_MAX_COMMAND_LENGTH = 2000


def recognizes(head: bytes) -> bool:
    return head.startswith((_SQLITE_MAGIC, _REPORT_MAGIC))


def read(file: InputFile, trace: Trace) -> None:
    is_report = file.head.startswith(_REPORT_MAGIC)
    with file.as_temporary_file("input.nsys-rep" if is_report else "input.sqlite") as path:
        database_path = _export_to_sqlite(path, file.path) if is_report else Path(path)
        try:
            with closing(Database(database_path, file.report_progress)) as db:
                _ExportReader(file.path, db, trace).read()
        except (sqlite3.Error, TypeError, ValueError, OverflowError, IndexError) as error:
            raise TraceError(f"{file.path}: The database is damaged ({error}).") from None


def _export_to_sqlite(report_path: str, display_path: str) -> Path:
    """Export a report into its own folder. Errors name `display_path`, which the user gave."""
    nsys, database_path = nsys_program.find(), Path(report_path).with_suffix(".sqlite")
    if nsys is None:
        raise TraceError(
            f"{display_path}: Reading this report needs nsys, which is not on PATH. Add it to "
            "PATH, or run `nsys export -t sqlite` on a machine that has it and use that file."
        )
    command = [nsys, "export", "-t", "sqlite", "-o", str(database_path), report_path]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    if result.returncode or not database_path.exists():
        output = nsys_program.last_words(result.stdout + result.stderr)
        raise TraceError(
            f"{display_path}: nsys could not export this report. It is damaged, or was written by "
            f"a newer nsys ({output.replace(report_path, display_path)})."
        )
    return database_path


def _distinct(values: Any) -> set[int]:
    """Return an array's distinct values. This is fast when equal values are adjacent."""
    return {*values[:1].tolist(), *values[1:][values[1:] != values[:-1]].tolist()}


def _is_among(values: Any, wanted: Collection[int]) -> Any:
    """Do what `np.isin` does, which is several times as slow when few values are wanted."""
    if len(wanted) > 8:
        return np.isin(values, list(wanted))
    return reduce(np.logical_or, (values == each for each in wanted), np.zeros(len(values), bool))


def _unique_with_positions(values: Any) -> tuple[Any, Any]:
    """Do what `np.unique` does with `return_inverse`, with no sort if the values are close."""
    lowest = int(values.min())
    if int(values.max()) - lowest > len(values):
        return np.unique(values, return_inverse=True)
    is_present = np.bincount(values - lowest) > 0
    return np.flatnonzero(is_present) + lowest, (np.cumsum(is_present) - 1)[values - lowest]


class _ExportReader:
    """Adds the processes of one SQLite export to a trace."""

    def __init__(self, path: str, db: Database, trace: Trace) -> None:
        self._has_string_table = db.has_column("StringIds", "value")
        if not (self._has_string_table or db.has_column(_NVTX_TABLE, "eventType")):
            raise NotATraceError(f"{path}: The database is not an Nsight Systems export.")
        self._path = path
        self._db = db
        self._trace = trace
        self._builders: dict[int, ProcessBuilder] = defaultdict(ProcessBuilder)
        self._unended_count = 0
        #: A range that never ended has a raw clock reading as its end, which is far beyond this.
        self._capture_end = self._read_scalar("ANALYSIS_DETAILS", "duration", default=2**61)
        self._string = lru_cache(50_000)(self._look_up_string)

    def read(self) -> None:
        if self._db.has_column(_NVTX_TABLE, "eventType"):
            self._read_user_events()
        self._read_kernels()
        epoch_offset = self._read_scalar("TARGET_INFO_SESSION_START_TIME", "utcEpochNs", default=0)
        warnings = self._trace.warnings
        unread = self._count_unread_work()
        device_events.warn_of_unread(self._path, unread, self._trace)
        host = self._read_metadata("TARGET_INFO_SYSTEM_ENV", "Hostname").get("Hostname")
        command = self._read_command()
        for pid, builder in self._builders.items():
            process = builder.finish(self._path, pid, epoch_offset)
            process.host, process.command = host or None, command
            process.source, process.has_unread_work = "nsys", bool(unread)
            if not len(process.kernels):
                process.cuda_complaint = self._read_cuda_complaint(pid)
            device_events.drop_bad_times(process, epoch_offset, self._trace)
            self._trace.processes.append(process)
            if process.cut_short:
                warnings.append(
                    f"{self._path}: Rank {process.rank} was cut short, because the capture ended "
                    "before its window did. Use `run --until-exit` to record every rank in full."
                )
        if self._unended_count:
            unended = pluralize(self._unended_count, "range")
            warnings.append(f"{self._path}: The report leaves out {unended} that never ended.")

    def _read_metadata(self, table: str, pattern: str) -> dict[str, str]:
        """Return the values whose names match a GLOB pattern, by name."""
        if not (self._db.has_column(table, "name") and self._db.has_column(table, "value")):
            return {}
        rows = self._db.execute(f"SELECT name, value FROM {table} WHERE name GLOB ?", [pattern])
        return {name: names.text(value or "") for name, value in rows}

    def _read_command(self) -> str | None:
        """Return the command that nsys started, as a shell would take it."""
        found = self._read_metadata("META_DATA_CAPTURE", "PROCESS_0:COMMAND")
        if not (program := found.get("PROCESS_0:COMMAND")):
            return None
        words = [PureWindowsPath(program).name]  # It splits at both kinds of slash.
        arguments = self._read_metadata("META_DATA_CAPTURE", "PROCESS_0:ARGUMENT_*")
        while (word := arguments.get(f"PROCESS_0:ARGUMENT_{len(words) - 1}")) is not None:
            words.append(word)
        command = shlex.join(words)
        return None if _PLACEHOLDER.search(command) else command[:_MAX_COMMAND_LENGTH]

    def _count_unread_work(self) -> dict[str, int]:
        tables = self._db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        counts = {
            table: self._db.execute(f'SELECT count(*) FROM "{table}"').fetchone()[0]
            for (table,) in tables
            if _UNREAD_TABLE.fullmatch(table)
        }
        return {table: count for table, count in counts.items() if count}

    def _read_scalar(self, table: str, column: str, default: int) -> int:
        """Return a column's largest value, or the default if it is missing or implausible."""
        if not self._db.has_column(table, column):
            return default
        value = self._db.execute(f"SELECT max({column}) FROM {table}").fetchone()[0]
        return value if type(value) is int and 0 < value < 2**62 else default

    def _look_up_string(self, string_id: int) -> str:
        if not self._has_string_table:
            return _UNNAMED
        query = "SELECT CAST(value AS TEXT) FROM StringIds WHERE id = ? AND value IS NOT NULL"
        row = self._db.execute(query, [string_id]).fetchone()
        return str(row[0]) if row else _UNNAMED

    def _read_library_events(self) -> set[int]:
        """Read the windows, steps and marks in the NVTX domain of xprof_tags itself.

        Each process has its own id for that domain. Returns them as `pid << 32 | domain id`.
        """
        column = partial(self._db.column_or_default, _NVTX_TABLE)
        domain_id = column("domainId", 0)
        rows = self._db.execute(
            f"SELECT eventType, (globalTid >> 24 & {_ID_MASK}) << 32 | {domain_id}, "
            f"{column('text', 'NULL')}, {column('textId', -1)}, start, {column('end', -1)}, "
            f"globalTid, {column('int64Value', 0)}, {column('category', 0)} FROM {_NVTX_TABLE} "
            # The first condition only saves time: SQLite then skips most rows' later columns.
            f"WHERE eventType != {_PUSH_POP_RANGE} AND {domain_id} != 0 "
            f"AND eventType IN ({_DOMAIN_CREATE}, {_MARK}, {_START_END_RANGE})"
        ).fetchall()
        library_domains = {
            domain
            for event_type, domain, text, text_id, *_ in rows
            if event_type == _DOMAIN_CREATE and (text or self._string(text_id)) == names.DOMAIN
        }
        for event_type, domain, text, text_id, *fields in rows:
            if domain in library_domains and event_type != _DOMAIN_CREATE:
                self._add_library_event(text or self._string(text_id), *fields)
        return library_domains

    def _add_library_event(
        self, name: str, start: int, end: int, global_tid: int, payload: int, category: int
    ) -> None:
        """Store one event. Its category is the rank plus 1, and a step's payload is its number."""
        builder = self._builders[global_tid >> 24 & _ID_MASK]
        thread = global_tid & _ID_MASK
        builder.metadata.update(rank=max(int(category) - 1, 0), has_rank=True)
        if name == names.WORKER:
            builder.metadata["worker"] = True
        elif name in names.STEP_MARKS:
            builder.own_marks.append((name, int(start), max(int(payload), 0)))
        elif name == names.CAPTURE:
            pass  # It only starts and stops nsys, and other ranks' may not have ended by then.
        elif not start <= end <= self._capture_end:
            builder.metadata["cut_short"] = True
            if name == names.WINDOW and start <= self._capture_end:
                builder.windows.fromlist([start, self._capture_end, thread])
        elif name == names.STEP:
            builder.steps.fromlist([start, end, thread, payload])
        elif name == names.WINDOW:
            builder.windows.fromlist([start, end, thread])

    def _read_user_events(self) -> None:
        """Read the ranges and marks of all NVTX domains except that of xprof_tags itself."""
        # This first runs inside the loop, so that it overlaps with fetching the next batches.
        library_domains = cache(self._read_library_events)
        column = partial(self._db.column_or_default, _NVTX_TABLE)
        text = column("text", "NULL")
        # `Database.batches` passes numbers as text, so every digit costs time, and every column
        # costs more. The thread is therefore given relative to that of the last event, and the
        # colour, domain and event type are packed into one column.
        pid_and_tid = f"(globalTid & {2**48 - 1})"
        last_tid_query = f"SELECT {pid_and_tid} FROM {_NVTX_TABLE} ORDER BY rowid DESC LIMIT 1"
        base_tid = int(self._db.execute(f"SELECT ifnull(({last_tid_query}), 0)").fetchone()[0])
        integers = (
            "start",
            f"{column('end', 'start - 1')} - start",
            f"{pid_and_tid} - {base_tid}",
            f"(({column('color', 0)} & {2**32 - 1}) << 24) | eventType"
            f" | (({column('domainId', 0)} & 0xFFFF) << 8)",
            f"CASE WHEN {text} IS NULL THEN {column('textId', -1)} ELSE {_INLINE_TEXT} END",
        )
        where = (
            f"(eventType = {_PUSH_POP_RANGE} OR eventType IN ({_MARK}, {_START_END_RANGE})) "
            "AND start IS NOT NULL AND globalTid IS NOT NULL"
        )
        for columns, texts in self._db.batches(_NVTX_TABLE, integers, where, text):
            start, duration, global_tid, packed, string_id = columns
            global_tid += base_tid
            pids = global_tid >> 24
            event_type, domain_id, color = packed & 0xFF, packed >> 8 & 0xFFFF, packed >> 24
            is_mark = event_type == _MARK
            name, step = self._resolve_names(string_id, texts)
            events = Ranges(
                start=start,
                end=np.where(is_mark, start, start + duration),
                thread=global_tid & _ID_MASK,
                name=name,
                step=step,
                color=np.where(_is_among(color, _DEFAULT_COLORS), NONE, color & 0xFFFFFF),
                is_async=(event_type == _START_END_RANGE).astype(np.int64),
            )
            is_user_event = ~_is_among(pids << 32 | domain_id, library_domains())
            is_ended_range = ~is_mark & (duration >= 0) & (events.end <= self._capture_end)
            self._unended_count += int((is_user_event & ~is_mark & ~is_ended_range).sum())
            for pid in _distinct(pids[is_user_event]):
                builder, selected = self._builders[pid], is_user_event & (pids == pid)
                builder.range_tables.append(events.take(np.flatnonzero(selected & is_ended_range)))
                marks = events.take(np.flatnonzero(selected & is_mark))
                builder.marks.frombytes(np.column_stack(marks.columns()).tobytes())

    def _resolve_names(self, string_ids: Any, texts: list[str]) -> Any:
        """Return each event's name index and step number, as two arrays.

        The events whose string id is `_INLINE_TEXT` take their names from `texts`, in order.
        """
        distinct_ids, position = _unique_with_positions(string_ids)
        text_positions = {
            text: index for index, text in enumerate(dict.fromkeys(texts), len(distinct_ids))
        }
        position[string_ids == _INLINE_TEXT] = list(map(text_positions.__getitem__, texts))
        raw_names = [*map(self._string, distinct_ids.tolist()), *text_positions]
        tags = np.array(list(map(self._trace.names.add_tag, raw_names)), np.int64)
        return tags[:, 0][position], tags[:, 1][position]

    def _read_kernels(self) -> None:
        """Read the kernels, CUDA graphs and copies, and match each to the call that launched it."""
        tables = [
            table for table in (_KERNEL_TABLE, _GRAPH_TABLE) if self._db.has_column(table, "start")
        ]
        tables += [table for table in _COPY_TABLES if self._db.has_column(table, "start")]
        launch_keys, launch_threads, launch_times, launch_kinds = self._read_launches()
        has_work = np.zeros(len(launch_keys), bool)
        for table in tables:
            column = partial(self._db.column_or_default, table)
            integers = [
                column("globalPid", 0),
                column("correlationId", 0),
                column("deviceId", 0),
                column("streamId", -1),
                "start",
                "end",
                # The demangled name comes first, because the short name may be just "Kernel".
                column("demangledName", column("shortName", -1)),
            ]
            for columns, _ in self._db.batches(table, integers, "end >= start"):
                global_pid, correlation, device, stream, start, end, string_id = columns
                pids = global_pid >> 24 & _ID_MASK
                keys = pids << 32 | correlation
                launch = np.searchsorted(launch_keys[:-1], keys)
                launch = np.where(launch_keys[launch] == keys, launch, -1)
                has_work[launch] = True
                stream = np.where(stream < 0, NONE, stream)
                if table == _KERNEL_TABLE:
                    name = self._kernel_names(string_id)
                else:
                    name = np.full(len(start), NONE)
                rows = np.column_stack(
                    [start, end, launch_threads[launch], name, launch_times[launch], device, stream]
                )
                for pid in _distinct(pids):
                    if table not in _COPY_TABLES:
                        self._builders[pid].kernels.frombytes(rows[pids == pid].tobytes())
                    elif pid in self._builders:
                        self._builders[pid].copies.frombytes(rows[pids == pid].tobytes())

        for pid, builder in self._builders.items():
            own = launch_keys >> 32 == pid
            builder.metadata["lost_launches"] = device_events.lost_launches(
                launch_times[own], launch_kinds[own], has_work[own]
            )

    def _read_cuda_complaint(self, pid: int) -> str | None:
        """Return nsys's first warnings or errors about CUDA, for this process or for all."""
        if not all(self._db.has_column("DIAGNOSTIC_EVENT", each) for each in ("text", "severity")):
            return None
        of_pid = self._db.column_or_default("DIAGNOSTIC_EVENT", "globalPid", 0)
        rows = self._db.execute(
            "SELECT DISTINCT CAST(text AS TEXT) FROM DIAGNOSTIC_EVENT WHERE severity IN (2, 3) "
            f"AND {of_pid} >> 24 & {_ID_MASK} IN (0, ?) "
            "AND (text LIKE '%CUDA%' OR text LIKE '%CUPTI%') ORDER BY severity DESC LIMIT 3",
            [pid],
        )
        return " ".join(" ".join(text.split())[:300] for (text,) in rows) or None

    def _kernel_names(self, string_ids: Any) -> Any:
        """Return each kernel's index into the trace's names."""
        distinct_ids, position = _unique_with_positions(string_ids)
        indexes = [
            self._trace.names.add(self._string(string_id).removeprefix("void "))
            for string_id in distinct_ids.tolist()
        ]
        return np.array(indexes)[position]

    def _read_launches(self) -> Any:
        """Return the key, the thread, the start and the kind of each CUDA API call, sorted by key.

        The key is `pid << 32 | correlation id`, because a correlation id is unique only within a
        process. An extra last entry of NONE stands for a launch that was not recorded.
        """
        key = f"(globalTid >> 24 & {_ID_MASK}) << 32 | correlationId"
        where = f"({key}) + start IS NOT NULL"
        batches = [np.zeros((0, 4), np.int64)]
        for table in _LAUNCH_TABLES:
            if self._db.has_column(table, "correlationId"):
                name_id = self._db.column_or_default(table, "nameId", -1)
                integers = (key, f"globalTid & {_ID_MASK}", "start", name_id)
                for (*columns, name_ids), _ in self._db.batches(table, integers, where):
                    distinct_ids, position = _unique_with_positions(name_ids)
                    calls = map(self._string, distinct_ids.tolist())
                    kinds = np.array(list(map(device_events.kind_of_call, calls)))[position]
                    batches.append(np.column_stack([*columns, kinds]))
        rows = np.concatenate(batches)
        return np.concatenate([rows[np.argsort(rows[:, 0], kind="stable")], [[NONE] * 4]]).T
