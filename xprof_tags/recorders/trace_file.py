"""The file of a built-in trace. A bounded one is replaced by a thinned copy when it gets large.

A thread makes the copy, and a rename puts it in place. So the job doesn't wait for the disk, and a
reader or a kill finds a whole file at any moment.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from xprof_tags._base import log, names
from xprof_tags.recorders import thinning, trace_lines
from xprof_tags.recorders.thinning import Piece, Span

#: A block ends with the first step that takes it past this size.
BLOCK_BYTES = 64_000
#: At this size, a block ends even in the middle of a step.
LONGEST_BLOCK_BYTES = 1_500_000
#: At this size, the thinned copy begins.
THIN_FROM_BYTES = 13_000_000
#: At this size, the job waits for the copy. With the sizes in `thinning`, the two files together
#: stay under 30 MB.
MOST_BYTES = 15_000_000
#: In place of a late line's time, these say that all blocks need it, or that it has the totals.
LASTING, TOTALS = -1, -2
#: The earliest time that a line is about, and the line. That time may be in an earlier block.
LateLine = tuple[int, str]


class TraceFile:
    """Its methods never raise. After a failure it says so once, and writes no more."""

    def __init__(self, path: str, header: dict[str, object], now: int, *, is_bounded: bool) -> None:
        self.path, self._header = path, header
        self._file: int | None = os.open(path, os.O_RDWR | getattr(os, "O_BINARY", 0))
        self._size = 0
        #: How many bytes it has been given in all.
        self.written = 0
        head = self._head(header)
        can_thin = is_bounded and hasattr(os, "pread")
        self._index = thinning.Index(len(head), now) if can_thin else None
        self._copy: _Copy | None = None
        self._thin_from, self._is_thinning = THIN_FROM_BYTES, False
        self.write(head)

    @property
    def is_open(self) -> bool:
        return self._file is not None

    def write(self, data: bytes, late_lines: Sequence[LateLine] = ()) -> None:
        if late_lines:
            self._add_to_index(late_lines, self._size + len(data))
            data += "".join([line for _, line in late_lines]).encode()
        if self._file is not None:
            self._size += len(data)
            self.written += len(data)
            try:
                _write_all(self._file, data)
            except OSError as error:
                self._fail(error)

    def _add_to_index(self, late_lines: Sequence[LateLine], offset: int) -> None:
        if (index := self._index) is None:
            return
        for since, line in late_lines:
            piece = offset, (offset := offset + len(line))  # Lines are ASCII.
            if since == LASTING:
                index.add_lasting_line(piece)
            elif since == TOTALS:
                index.add_totals(piece)
            else:
                index.add_late_line(piece, since)

    def write_without_lock(self, data: bytes) -> None:
        """For a thread that must not wait, while the training thread is stuck."""
        with suppress(OSError, TypeError):
            file = os.dup(self._file)  # type: ignore[arg-type]
            try:
                if self._file is not None:  # Otherwise that number may be another file's by now.
                    self._size += len(data)
                    _write_all(file, data)
            finally:
                os.close(file)

    def thin_if_due(self, now: int, slowest: Callable[[], list[Span]], *, in_step: bool) -> None:
        """Call it when all that ended before `now` has been written."""
        if (index := self._index) is None or self._is_thinning:  # A finaliser may get here too.
            return
        if index.size_of_open_block(self._size) >= (
            LONGEST_BLOCK_BYTES if in_step else BLOCK_BYTES
        ):
            block = index.open_block
            facts = {"start_ns": block.span[0], "end_ns": now, "priority": block.priority}
            self.write(self._line(names.BLOCK, facts))
            index.end_block(now, self._size, in_step=in_step)
        elif self._copy is None:
            return
        self._is_thinning = True
        try:
            if self._copy is None and self._size >= self._thin_from:
                self._start_copy(index, slowest())
            elif self._copy is not None and (self._copy.is_done() or self._size >= MOST_BYTES):
                self._switch_to_copy()
                self._thin_from = THIN_FROM_BYTES
        except OSError as error:
            self._discard_copy()
            # The cause may pass, as a lack of descriptors does.
            self._thin_from = self._size + (MOST_BYTES - THIN_FROM_BYTES) // 4
            if self._size >= MOST_BYTES:
                self._fail(error, "Thinning")
        finally:
            self._is_thinning = False

    def _start_copy(self, index: thinning.Index, slowest: list[Span]) -> None:
        if self._file is not None:
            pieces = index.thin(slowest)
            head = self._head({**self._header, "format": names.THINNED_FORMAT})
            head += self._line(names.THINNED, {"sampled_below": index.sampled_below})
            self._copy = _Copy(self.path, head, pieces, self._size)
            try:
                self._copy.start(self._file)
            except BaseException:
                self._discard_copy()
                raise

    def _discard_copy(self) -> None:
        copy, self._copy = self._copy, None
        if copy is not None:
            copy.discard()

    def _switch_to_copy(self) -> None:
        if (copy := self._copy) is None or self._file is None or self._index is None:
            return
        pieces = [*copy.pieces, (copy.rest_from, self._size)]
        copy.finish(pieces[-1])
        try:
            os.replace(copy.path, self.path)
        finally:  # An interrupt must not leave the writes going to the file that was replaced.
            if not os.path.exists(copy.path) and os.path.exists(self.path):
                os.dup2(copy.target, self._file, inheritable=False)
                self._size = os.lseek(self._file, 0, os.SEEK_CUR)
                self._index.move(pieces, len(copy.head))
            self._discard_copy()

    def _head(self, header: dict[str, object]) -> bytes:
        return b"[\n" + self._line(names.DOMAIN, header)

    def _line(self, name: str, args: object) -> bytes:
        return trace_lines.metadata_line(name, args).encode()

    def _fail(self, error: OSError, doing: str = "Writing") -> None:
        self.close()
        log.warn_once(
            "trace",
            f"{doing} {self.path} failed ({error.strerror}), so the trace ends here and the "
            "run goes on. Free some space, or set output_dir to another disk.",
        )

    def close(self) -> None:
        file, self._file, self._index = self._file, None, None
        self._discard_copy()
        if file is not None:
            with suppress(OSError):
                os.close(file)

    def forget_after_fork(self) -> None:
        copy, self._copy = self._copy, None
        if copy is not None:
            copy.close_files()
        self.close()


class _Copy:
    """Copies pieces of a file into a new one beside it, on a thread of its own."""

    def __init__(self, path: str, head: bytes, pieces: list[Piece], rest_from: int) -> None:
        self.path, self.head, self.pieces = path + names.UNFINISHED_SUFFIX, head, pieces
        #: The source's size when the copy began. All that follows is kept.
        self.rest_from = rest_from
        self._open_files: list[int] = []
        self._error: OSError | None = None
        self._copied, self._discarded = threading.Event(), threading.Event()
        self._has_thread = False

    def start(self, source: int) -> None:
        self._open_files.append(os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o600))
        self._open_files.append(os.dup(source))
        self.target, self._source = self._open_files
        thread = threading.Thread(target=self._run, name="xprof_tags thinning", daemon=True)
        try:
            self._has_thread = True
            thread.start()
        except RuntimeError:  # The process has no thread to spare, or is exiting.
            self._has_thread = False
            self._copy_all()

    def _run(self) -> None:
        self._copy_all()
        self._discarded.wait()
        self.close_files()  # Here, since the last close of the old file has to free its space.

    def _copy_all(self) -> None:
        try:
            with suppress(OSError):  # Some file systems have no modes.
                os.fchmod(self.target, os.fstat(self._source).st_mode)
            _write_all(self.target, self.head)
            for piece in self.pieces:
                self._copy_piece(piece)
        except OSError as error:
            self._error = error
        finally:
            self._copied.set()

    def _copy_piece(self, piece: Piece) -> None:
        start, end = piece
        data = os.pread(self._source, end - start, start)
        # An interrupted write would shift the offsets, and half a line would spoil the file.
        is_whole = len(data) == end - start and data[:5] == b'{"ph"' and data[-2:] == b",\n"
        _write_all(self.target, data if is_whole else b"\n" * (end - start))

    def is_done(self) -> bool:
        return self._copied.is_set()

    def finish(self, last_piece: Piece) -> None:
        self._copied.wait()
        if self._error is not None:
            raise self._error
        self._copy_piece(last_piece)

    def discard(self) -> None:
        with suppress(OSError):  # It is gone if it has replaced the source.
            os.unlink(self.path)
        self._discarded.set()
        if not self._has_thread:
            self.close_files()

    def close_files(self) -> None:
        while self._open_files:
            with suppress(OSError):
                os.close(self._open_files.pop())


def _write_all(file: int, data: bytes) -> None:
    while data:
        data = data[os.write(file, data) :]
