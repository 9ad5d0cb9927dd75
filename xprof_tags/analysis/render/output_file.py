"""Writes an output file whole or not at all, and never over a trace."""

from __future__ import annotations

import errno
import os
import secrets
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from xprof_tags.analysis import read
from xprof_tags.analysis.model import TraceError


def check(path: str, output_format: str, inputs: Iterable[str] = ()) -> None:
    """Raise TraceError if `path` is a trace. Only an export may replace an earlier export."""
    if not os.path.isfile(path):
        return
    with _naming_errors(path):
        is_input = any(os.path.samefile(path, each) for each in filter(os.path.exists, inputs))
        if is_input or read.is_trace(path, count_exports=output_format != "perfetto"):
            raise TraceError(
                f"{path}: This file is a trace, so it was not overwritten. Give the output a "
                "name of its own."
            )


def write(
    path: str, output_format: str, inputs: Iterable[str], render: Callable[[TextIO], object]
) -> None:
    """Call `render` with the open file."""
    check(path, output_format, inputs)
    with _naming_errors(path), _open_atomically(path) as out:
        render(out)


@contextmanager
def _naming_errors(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TraceError(f"{path}: The file cannot be written ({error.strerror}).") from None


@contextmanager
def _open_atomically(path: str) -> Iterator[TextIO]:
    """Open a temporary file that replaces `path` only once it has been written in full."""
    old = os.stat(path) if os.path.exists(path) else None
    if old and not stat.S_ISREG(old.st_mode):
        # A pipe or a device must not be replaced, so it is written directly.
        with open(path, "w", encoding="utf-8", errors="backslashreplace") as out:
            yield out
        return
    if old and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    target = os.path.realpath(path)
    temporary = f"{target}.{secrets.token_hex(4)}.part"
    # Nobody may open the new file who couldn't open the old one, even while it is being written.
    descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else 0o666)
    try:
        with open(descriptor, "w", encoding="utf-8", errors="backslashreplace") as out:
            yield out
        if old:
            _copy_permissions(old, temporary)
        os.replace(temporary, target)
    finally:
        with suppress(OSError):
            os.unlink(temporary)


def _copy_permissions(old: os.stat_result, path: str) -> None:
    if hasattr(os, "chown"):
        with suppress(OSError):  # Any member of the group may set it, but only root the owner.
            os.chown(path, -1, old.st_gid)
            os.chown(path, old.st_uid, -1)
    os.chmod(path, stat.S_IMODE(old.st_mode))
