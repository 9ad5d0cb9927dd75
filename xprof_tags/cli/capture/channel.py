"""Talks to the jobs in a folder: it keeps a request there, and reads their statuses."""

from __future__ import annotations

import glob
import math
import os
import secrets
import time
from typing import NamedTuple

from xprof_tags import ConfigError
from xprof_tags._runtime.capture import identity, protocol
from xprof_tags._runtime.capture.protocol import Request
from xprof_tags.cli.capture.processes import Process, ProcessTable
from xprof_tags.cli.capture.progress import Display
from xprof_tags.cli.capture.request_file import RequestFile

_POLL_EVERY_S = 0.1
#: A running job makes a deleted folder again at its next look.
_WAIT_FOR_FOLDER_S = 2 * protocol.LOOK_INTERVAL_S


class CaptureError(Exception):
    """Nothing could be captured. The arguments are the lines of the message."""


class Options(NamedTuple):
    folder: str
    step_count: int
    record: tuple[str, ...] | None
    timeout_s: float | None


class Channel:
    """Entering it waits for this command's turn. Leaving it withdraws the request."""

    def __init__(self, options: Options, display: Display) -> None:
        self.options = options
        self.display = display
        self._deadline = time.monotonic() + (options.timeout_s or math.inf)
        self._file = RequestFile(options.folder)
        #: `xprof-tags run` gives its job a new folder inside the one that the user chose.
        self._run_files: dict[str, RequestFile] = {}
        self._table = ProcessTable()
        self._pause_s = _POLL_EVERY_S
        #: Why each folder that could be written at first no longer can.
        self.unwritable: dict[str, str] = {}
        self.request, self.asked_at = self._new_request({}), time.monotonic()

    def __enter__(self) -> Channel:
        try:
            self._wait_for_turn()
        except BaseException:
            self._withdraw()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        self._withdraw()

    @property
    def time_left_s(self) -> float:
        return self._deadline - time.monotonic()

    @property
    def has_timeout(self) -> bool:
        """With `--timeout`, that alone limits the wait for a process that is silent."""
        return self.options.timeout_s is not None

    def describe_unwritable(self) -> list[str]:
        return [
            f"{folder} can't be written any more ({cause}). The job is not affected."
            for folder, cause in self.unwritable.items()
        ]

    def ask(self, starts: dict[str, int | None]) -> None:
        """Replace the request. An empty `starts` ends a capture that is under way."""
        self.request, self.asked_at = self._new_request(starts), time.monotonic()
        self._exchange()

    def poll(self) -> list[Process]:
        """Wait a moment, renew the request, and return all the processes that have been seen."""
        time.sleep(self._pause_s)
        began = time.monotonic()
        self._exchange()
        # Thousands of ranks mustn't keep a shared disk busy.
        self._pause_s = min(max(_POLL_EVERY_S, 3 * (time.monotonic() - began)), 2.0)
        return self._table.all()

    def _new_request(self, starts: dict[str, int | None]) -> Request:
        record = self.options.record
        return Request(
            id=f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}",
            step_count=self.options.step_count,
            record=None if record is None else list(record),
            starts=starts,
            pid=os.getpid(),
            pid_namespace=identity.pid_namespace(),
        )

    def _wait_for_folder(self) -> None:
        folder = self.options.folder
        give_up_at = self._deadline if self.has_timeout else time.monotonic() + _WAIT_FOR_FOLDER_S
        while not os.path.isdir(folder):
            if os.path.exists(folder) or time.monotonic() > give_up_at:
                what = "is not a folder" if os.path.exists(folder) else "doesn't exist"
                raise ConfigError(
                    f"{folder} {what}, so no job can answer. Give the output_dir of a job that "
                    "was started with XPROF_TAGS_START_STEP=request, and has begun its first step."
                )
            self.display("folder", f"Waiting for a job to make {folder}.", None)
            time.sleep(_POLL_EVERY_S)

    def _wait_for_turn(self) -> None:
        while True:
            self._wait_for_folder()
            try:
                if self._file.put(self.request) is not None:
                    return
            except FileNotFoundError:  # The folder has just been deleted.
                pass
            except OSError as error:
                raise ConfigError(
                    f"The request {self._file.path} can't be written ({error.strerror}), so no "
                    "capture can be started. The job is not affected."
                ) from None
            if self.time_left_s <= 0:
                raise CaptureError(
                    f"The time ran out while another `xprof-tags capture` held {self._file.path}."
                )
            self.display("turn", "Waiting for another `xprof-tags capture` to finish.", None)
            time.sleep(_POLL_EVERY_S)

    def _exchange(self) -> None:
        """Write or renew the request, and read the statuses."""
        self._table.note_deaths()
        if (disk_time := self._put(self._file)) is None:
            raise CaptureError("Another `xprof-tags capture` has taken over this one's request.")
        root = self.options.folder
        for folder in (root, *glob.glob(os.path.join(glob.escape(root), "run-*"))):
            self._table.refresh(folder, disk_time)
        for folder in {each.folder for each in self._table.all() if not each.is_gone} - {root}:
            self._put(self._run_files.setdefault(folder, RequestFile(folder)))

    def _put(self, file: RequestFile) -> float | None:
        """`file.put`, which notes a failure in `unwritable` instead of raising."""
        self.unwritable.pop(file.folder, None)
        try:
            disk_time = file.put(self.request)
        except FileNotFoundError:  # The folder has been deleted. A job will make it again.
            return time.time()
        except OSError as error:
            self.unwritable[file.folder] = str(error.strerror)
            return time.time()
        if not os.access(file.folder, os.W_OK):  # Renewing a request needs no such permission.
            self.unwritable[file.folder] = "it is read-only"
        return disk_time

    def _withdraw(self) -> None:
        for file in (*self._run_files.values(), self._file):
            file.withdraw()
