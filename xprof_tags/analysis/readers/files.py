"""Opens a file for a reader, gzipped or not."""

from __future__ import annotations

import gzip
import io
import os
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from xprof_tags.analysis.model import TraceError

#: Real traces shrink 10 to 30 times. Beyond the first 64 MB, more than this is refused.
MAX_INFLATION = 200
_FREE_BYTES = 64 << 20
#: Hears a file's path, and how much of it has been read, from 0 to 1.
Progress = Callable[[str, float], None]


class ForeignFile(TraceError):
    """The file is no trace at all."""


class File:
    def __init__(self, path: str, raw: io.BufferedReader, progress: Progress) -> None:
        self.progress = partial(progress, path)
        self._size = os.fstat(raw.fileno()).st_size
        self.path = path
        self.gzipped = raw.peek(2)[:2] == b"\x1f\x8b"
        self.cut_off = False
        self._raw = raw
        self._stream = gzip.GzipFile(fileobj=raw) if self.gzipped else raw
        self._given = 0
        self._ahead = b""
        #: The first bytes, by which the format is known. `read` gives them too.
        self.head = self._ahead = self.read(4096)

    def read(self, size: int = 1 << 20) -> bytes:
        """About `size` bytes, or none at the end."""
        data, self._ahead = bytearray(self._ahead), b""
        try:
            while len(data) < size and (more := self._stream.read1(size)):
                data += more
        except EOFError:
            self.cut_off = True
        except (zlib.error, gzip.BadGzipFile) as error:
            raise TraceError(f"{self.path}: the gzip data is damaged ({error}).") from None
        self._given += len(data)
        if self._size:
            self.progress(self._raw.tell() / self._size)
        if (
            self.gzipped
            and self._raw.seekable()
            and self._given > max(_FREE_BYTES, MAX_INFLATION * self._raw.tell())
        ):
            raise TraceError(
                f"{self.path}: it inflates to over {MAX_INFLATION} times its size, which is the "
                "limit. If it really is a trace, unpack it first."
            )
        return bytes(data)

    @contextmanager
    def on_disk(self, name: str) -> Iterator[str]:
        """The plain content under `name`, in a temporary folder with room for other files."""
        with tempfile.TemporaryDirectory(prefix="xprof_tags-") as folder:
            path = os.path.join(folder, name)
            if self.gzipped or not self._size:
                with open(path, "wb") as copy:
                    copy.writelines(iter(self.read, b""))
            else:
                os.symlink(os.path.abspath(self.path), path)
            yield path


@contextmanager
def open_file(path: str, progress: Progress) -> Iterator[File]:
    with open(path, "rb") as raw:
        file = File(path, raw, progress)
        if file.cut_off and not file.head:
            raise TraceError(f"{path}: the gzip data is damaged, or cut off at its start.")
        if not file.head:
            raise ForeignFile(f"{path}: the file is empty.")
        yield file
