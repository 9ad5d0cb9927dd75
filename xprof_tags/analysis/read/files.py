"""Opens an input file for a reader, and decompresses it if it is gzipped."""

from __future__ import annotations

import gzip
import io
import json
import os
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from xprof_tags.analysis.model import TraceError

#: Guards against decompression bombs. Real traces have a ratio of 10 to 30.
MAX_COMPRESSION_RATIO = 200
#: The ratio is only checked once this much has been decompressed.
_UNCHECKED_BYTES = 64 << 20
_GZIP_MAGIC = b"\x1f\x8b"
#: Called with a file's path and the fraction of it, or of its folder, that has been read.
ProgressCallback = Callable[[str, float], None]


class NotATraceError(TraceError):
    """The file is not a trace at all, as opposed to a damaged one."""


class InputFile:
    """A stream of a file's decompressed bytes that reports its progress."""

    def __init__(self, path: str, raw: io.BufferedReader, progress: ProgressCallback) -> None:
        self.path = path
        self.report_progress = partial(progress, path)
        self.gzipped = raw.peek(2)[:2] == _GZIP_MAGIC
        #: Whether the gzip stream ended early.
        self.truncated = False
        self._raw = raw
        self._raw_size = os.fstat(raw.fileno()).st_size  # It is 0 for a pipe.
        self._stream = gzip.GzipFile(fileobj=raw) if self.gzipped else raw
        self._bytes_returned = 0
        self._read_ahead = b""
        #: A running job's file grows on, but the reader must see one end.
        self._has_ended = False
        #: The first bytes, which identify the format. The next `read` returns them again.
        self.head = self._read_ahead = self.read(4096)
        self.encoding = json.detect_encoding(self.head)

    def read(self, size: int = 1 << 20) -> bytes:
        """Return about `size` bytes, or no bytes at the end of the file."""
        chunks, length = [self._read_ahead] if self._read_ahead else [], len(self._read_ahead)
        self._read_ahead = b""
        try:
            while length < size and not self._has_ended:
                chunks.append(chunk := self._stream.read1(size))
                length, self._has_ended = length + len(chunk), not chunk
        except EOFError:
            self.truncated = True
        except (zlib.error, gzip.BadGzipFile) as error:
            raise TraceError(f"{self.path}: The gzip data is damaged ({error}).") from None
        self._bytes_returned += length
        if self._raw_size:
            self.report_progress(self._raw.tell() / self._raw_size)
        if self.gzipped and self._raw.seekable():
            limit = max(_UNCHECKED_BYTES, MAX_COMPRESSION_RATIO * self._raw.tell())
            if self._bytes_returned > limit:
                raise TraceError(
                    f"{self.path}: The file decompresses to more than the limit of "
                    f"{MAX_COMPRESSION_RATIO} times its size. If it really is a trace, decompress "
                    "it first."
                )
        return b"".join(chunks)

    @contextmanager
    def as_temporary_file(self, name: str) -> Iterator[str]:
        """Yield a path to the decompressed content, in a temporary folder that may be written."""
        with tempfile.TemporaryDirectory(prefix="xprof_tags-") as folder:
            path = os.path.join(folder, name)
            if self.gzipped or not self._raw_size:
                with open(path, "wb") as copy:
                    copy.writelines(iter(self.read, b""))
            else:
                os.symlink(os.path.abspath(self.path), path)
            yield path


@contextmanager
def open_file(path: str, progress: ProgressCallback) -> Iterator[InputFile]:
    with open(path, "rb") as raw:
        file = InputFile(path, raw, progress)
        if file.truncated and not file.head:
            raise TraceError(f"{path}: The gzip data is damaged, or truncated near its start.")
        if not file.head:
            raise NotATraceError(f"{path}: The file is empty.")
        yield file
