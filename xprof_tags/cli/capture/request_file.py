"""The request in one folder. While a command holds it, other commands wait."""

from __future__ import annotations

import os
import secrets
import time
from contextlib import suppress

from xprof_tags._runtime.capture import identity, protocol
from xprof_tags._runtime.capture.protocol import DamagedFileError, Request

#: A request that hasn't been renewed for this long is taken to be left by a killed command.
ABANDONED_AFTER_S = 10.0


class RequestFile:
    """Its methods raise OSError if the folder can't be written."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.path = os.path.join(folder, protocol.REQUEST_NAME)
        self._own_ids: set[str] = set()
        #: What was last found in place of this command's request, and since when.
        self._obstacle: tuple[object, float] | None = None

    def put(self, request: Request) -> float | None:
        """Write or renew `request`.

        Returns the time on the disk's clock, or None if another command's request is in the way.
        """
        self._own_ids.add(request.id)
        try:
            found, stamp = protocol.read_request(self.folder)
        except FileNotFoundError:
            return self._create(request)
        except (DamagedFileError, PermissionError):
            return self._take_over(request, None, 0)
        if found.id not in self._own_ids:
            was_killed = identity.is_known_dead(found.pid, found.pid_namespace)
            return self._take_over(request, stamp, 0 if was_killed else ABANDONED_AFTER_S)
        self._obstacle = None
        if found.id == request.id:
            os.utime(self.path)
        else:
            self._replace(request)
        return os.stat(self.path).st_mtime

    def withdraw(self) -> None:
        with suppress(OSError, DamagedFileError):
            if protocol.read_request(self.folder)[0].id in self._own_ids:
                os.unlink(self.path)

    def _create(self, request: Request) -> float | None:
        """Of two commands that find no request, one wins."""
        temporary = self._write_temporary(request)
        try:
            os.link(temporary, self.path)  # A job never sees half a request.
        except FileExistsError:
            return None
        except OSError:  # The disk has no hard links. `put` finds out if a rival wrote later.
            os.replace(temporary, self.path)
        finally:
            with suppress(OSError):
                os.unlink(temporary)
        return os.stat(self.path).st_mtime

    def _take_over(self, request: Request, stamp: float | None, after_s: float) -> float | None:
        if self._obstacle is None or self._obstacle[0] != stamp:
            self._obstacle = (stamp, time.monotonic())
        if time.monotonic() - self._obstacle[1] < after_s:
            return None
        self._obstacle = None
        with suppress(FileNotFoundError):
            is_folder = os.path.isdir(self.path) and not os.path.islink(self.path)
            (os.rmdir if is_folder else os.unlink)(self.path)
        return self._create(request)

    def _replace(self, request: Request) -> None:
        temporary = self._write_temporary(request)
        try:
            os.replace(temporary, self.path)
        finally:
            with suppress(OSError):
                os.unlink(temporary)

    def _write_temporary(self, request: Request) -> str:
        path = f"{self.path}.{secrets.token_hex(4)}"
        descriptor = protocol.create_file(path)
        try:
            with open(descriptor, "wb") as file:
                file.write(protocol.encode(request))
        except BaseException:
            with suppress(OSError):
                os.unlink(path)
            raise
        return path
