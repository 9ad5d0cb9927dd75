"""The two kinds of file in the output folder: the command's request, and each process's status.

Whoever can write to the folder can put anything under these names. So both sides read only small
regular files, never follow a link, and check every field.
"""

from __future__ import annotations

import enum
import json
import os
import re
import stat
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from xprof_tags._settings.config import RECORDERS

FORMAT = 1
REQUEST_NAME = ".xprof-request"
#: The groups are the rank and the process's id.
STATUS_NAME = re.compile(r"\.xprof-status-rank(\d+)-([0-9a-f]{12})", re.ASCII)
#: A status is padded to this size, so that it can be rewritten in place on a full disk.
STATUS_BYTES = 1024
#: Enough for a request to name 30,000 ranks.
MAX_REQUEST_BYTES = 1 << 20
MAX_COUNT = 10**9
#: The least time between two looks at the request, by one process.
LOOK_INTERVAL_S = 1.0
#: A job drops a request that the command hasn't renewed for this long.
LEASE_S = 120.0
#: For `os.open`: don't follow a link, and don't wait for the other end of a FIFO.
SAFE_OPEN_FLAGS = sum(getattr(os, name, 0) for name in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))

_REQUEST_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}", re.ASCII)
_MAX_BRACKETS = 16
_MAX_RANKS = 10**6


class DamagedFileError(Exception):
    """A file isn't a valid request or status. The message says why."""


class Request(NamedTuple):
    """What the command asks for. A request never changes: a new one has a new id."""

    #: The date, the time and six hex digits.
    id: str
    step_count: int
    #: None leaves it to the job's own `record` setting.
    record: list[str] | None
    #: For the id of each process that is to record, the position at which it starts, or None for
    #: at once. It is empty in a roll call, which processes only answer.
    starts: dict[str, int | None]
    #: The command's process, so that others on its host can tell at once if it was killed.
    pid: int
    pid_namespace: str | None


class Stage(str, enum.Enum):
    """How far a process has got with a request."""

    IDLE = "idle"  # It has no request, or isn't asked to record.
    SCHEDULED = "scheduled"
    RECORDING = "recording"
    DONE = "done"
    MISSED = "missed"  # It was past the start when it saw the request.
    WITHDRAWN = "withdrawn"  # The request went away first.
    FAILED = "failed"


class Status(NamedTuple):
    """What a process said when it last looked."""

    process_id: str
    host: str
    pid: int
    pid_namespace: str | None
    #: The ranks of one launch have the same.
    job_id: str
    rank: int
    world_size: int | None
    #: False if the `ranks` setting leaves this rank out.
    records: bool
    #: The time since its first step.
    uptime_s: float
    has_ended: bool
    # As in `StepCounter`.
    step: int
    position: int
    restarts: int
    stride: int
    step_s: float | None
    # The last request that it saw, and the steps that it has recorded for it.
    request_id: str | None
    stage: Stage
    recorded: int
    first_recorded: int | None
    last_recorded: int | None
    #: Why the stage is FAILED.
    problem: str


def capture_folder(folder: str, request_id: str) -> str:
    """Where a request's traces go."""
    return os.path.join(folder, f"capture-{request_id}")


def status_name(rank: int, process_id: str) -> str:
    return f".xprof-status-rank{rank}-{process_id}"


def encode(message: Request | Status) -> bytes:
    line = json.dumps({"format": FORMAT, **message._asdict()}, separators=(",", ":")).encode()
    return (line.ljust(STATUS_BYTES - 1) if isinstance(message, Status) else line) + b"\n"


def create_file(path: str) -> int:
    """Open a new file that other users of the folder can read, whatever this process's umask."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | SAFE_OPEN_FLAGS, 0o644)
    with suppress(OSError, AttributeError):  # Some disks have no modes, and Windows no `fchmod`.
        os.fchmod(descriptor, 0o644)
    return descriptor


def read_request(folder: str) -> tuple[Request, float]:
    """The request, and when it was last renewed. Raises OSError or DamagedFileError."""
    # Opening the folder makes an NFS client check whether the names that it has cached are current.
    with suppress(OSError):
        os.scandir(folder).close()
    data, modified_at = _read(os.path.join(folder, REQUEST_NAME), MAX_REQUEST_BYTES)
    return Request(**_decode(data, _REQUEST_FIELDS)), modified_at


def read_status(path: str) -> tuple[Status, float]:
    """A status, and when it was written. Raises OSError or DamagedFileError."""
    data, modified_at = _read(path, STATUS_BYTES)
    fields = _decode(data, _STATUS_FIELDS)
    return Status(**{**fields, "stage": Stage(fields["stage"])}), modified_at


def _read(path: str, limit: int) -> tuple[bytes, float]:
    _check_file(os.lstat(path), limit)
    descriptor = os.open(path, os.O_RDONLY | SAFE_OPEN_FLAGS)
    try:
        _check_file(facts := os.fstat(descriptor), limit)  # It may have been replaced meanwhile.
        return os.read(descriptor, facts.st_size), facts.st_mtime
    finally:
        os.close(descriptor)


def _check_file(facts: os.stat_result, limit: int) -> None:
    if not stat.S_ISREG(facts.st_mode):
        raise DamagedFileError("it isn't a regular file")
    if facts.st_size > limit:
        raise DamagedFileError(f"it is larger than {limit:,} bytes")


_Check = Callable[[Any], object]


def _decode(data: bytes, checks: Mapping[str, _Check]) -> dict[str, Any]:
    """The fields that `checks` names. Others are ignored."""
    # Deep nesting would overflow the C stack in a program that has raised the recursion limit.
    if data.count(b"[") + data.count(b"{") > _MAX_BRACKETS:
        raise DamagedFileError("it is nested too deeply")
    try:
        fields = json.loads(data.decode())
    except ValueError:
        raise DamagedFileError("it isn't JSON") from None
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        raise DamagedFileError(f"it isn't in format {FORMAT}")
    for name, is_valid in checks.items():
        if name not in fields or not is_valid(fields[name]):
            raise DamagedFileError(f"its field {name!r} is missing or invalid")
    return {name: fields[name] for name in checks}


def _integer(low: int = -(2**127), high: int = 2**127) -> _Check:
    return lambda value: type(value) is int and low <= value <= high


def _optional(check: _Check) -> _Check:
    return lambda value: value is None or check(value)


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _is_flag(value: object) -> bool:
    return isinstance(value, bool)


def _is_seconds(value: object) -> bool:
    return isinstance(value, float) and 0 <= value < 1e10


def _is_request_id(value: object) -> bool:
    return isinstance(value, str) and bool(_REQUEST_ID.fullmatch(value))


def _is_record(value: object) -> bool:
    return isinstance(value, list) and all(name in RECORDERS for name in value)


def _is_starts(value: object) -> bool:
    return isinstance(value, dict) and all(map(_optional(_integer()), value.values()))


_REQUEST_FIELDS: dict[str, _Check] = {
    "id": _is_request_id,
    "step_count": _integer(1, MAX_COUNT),
    "record": _optional(_is_record),
    "starts": _is_starts,
    "pid": _integer(1, 2**31 - 1),
    "pid_namespace": _optional(_is_text),
}
_STATUS_FIELDS: dict[str, _Check] = {
    "process_id": _is_text,
    "host": _is_text,
    "pid": _integer(1, 2**31 - 1),
    "pid_namespace": _optional(_is_text),
    "job_id": _is_text,
    "rank": _integer(0),
    "world_size": _optional(_integer(1, _MAX_RANKS)),
    "records": _is_flag,
    "uptime_s": _is_seconds,
    "has_ended": _is_flag,
    "step": _integer(),
    "position": _integer(),
    "restarts": _integer(0),
    "stride": _integer(1),
    "step_s": _optional(_is_seconds),
    "request_id": _optional(_is_request_id),
    "stage": lambda value: value in tuple(Stage),
    "recorded": _integer(0),
    "first_recorded": _optional(_integer()),
    "last_recorded": _optional(_integer()),
    "problem": _is_text,
}
