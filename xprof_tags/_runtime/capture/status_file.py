"""Writes one process's status, which is a single file that keeps its size."""

from __future__ import annotations

import os
import stat
from contextlib import suppress

from xprof_tags._base import log
from xprof_tags._runtime.capture import protocol
from xprof_tags._runtime.capture.protocol import Status


def write(folder: str, status: Status) -> None:
    """A failure is logged once, and the next call tries again."""
    path = os.path.join(folder, protocol.status_name(status.rank, status.process_id))
    try:
        descriptor = _open_own_file(path)
        if descriptor is None:
            descriptor = _create(path)
        try:
            os.write(descriptor, protocol.encode(status))
        finally:
            os.close(descriptor)  # Other hosts see an NFS file's new content once it is closed.
    except OSError as error:
        log.warn_once(
            "capture status",
            f"No status can be written in {folder} ({error.strerror}), so `xprof-tags capture` "
            "can't reach this process until that is fixed. The run goes on.",
        )


def remove_earlier(folder: str, rank: int) -> None:
    """Remove what earlier processes of `rank` left. One that still runs writes its file again."""
    with suppress(OSError):
        for name in os.listdir(folder):
            if (match := protocol.STATUS_NAME.fullmatch(name)) and match[1] == str(rank):
                with suppress(OSError):
                    os.unlink(os.path.join(folder, name))


def _open_own_file(path: str) -> int | None:
    """None if the file is missing, or has been replaced by something that must not be written."""
    try:
        descriptor = os.open(path, os.O_WRONLY | protocol.SAFE_OPEN_FLAGS)
    except OSError:
        return None
    is_own = False
    try:
        facts = os.fstat(descriptor)
        is_plain_file = stat.S_ISREG(facts.st_mode) and facts.st_nlink == 1
        is_own = is_plain_file and facts.st_size <= protocol.STATUS_BYTES
        return descriptor if is_own else None
    finally:
        if not is_own:
            os.close(descriptor)


def _create(path: str) -> int:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with suppress(FileNotFoundError):
        os.unlink(path)
    return protocol.create_file(path)
