"""Opens a file for a reader, gzipped or not."""

from __future__ import annotations

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from xprof_tags.analysis.model import TraceError

#: Real traces shrink 10 to 30 times. Beyond the first 64 MB, more than this is refused.
MAX_INFLATION = 200
_FREE_BYTES = 64 << 20


class ForeignFile(TraceError):
    """The file is no trace at all."""


class File:
    def __init__(self, path: str, raw: io.BufferedReader) -> None:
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
def open_file(path: str) -> Iterator[File]:
    with open(path, "rb") as raw:
        file = File(path, raw)
        if not file.head:
            raise ForeignFile(f"{path}: the file is empty.")
        yield file
