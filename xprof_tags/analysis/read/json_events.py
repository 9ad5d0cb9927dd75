"""Streams the events of a Chrome trace in batches, so that a file of any size can be read.

Real traces are often not strict JSON: closing brackets may be missing, commas may be missing or
repeated, and strings may lack their escapes. So msgspec parses each stretch of events that it
accepts, and the standard library's parser takes the rest, one event at a time.
"""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from xprof_tags.analysis.model import TraceError
from xprof_tags.analysis.read import json_repair
from xprof_tags.analysis.read.events import DECODE_ERRORS, Event, decode_events
from xprof_tags.analysis.read.files import InputFile, NotATraceError

#: The most characters that one event, or one top-level value, may take.
MAX_VALUE_LENGTH = 64 << 20
#: A longer value is of no use unless it is an event, and its objects would take 25 times its size.
_MAX_USEFUL_LENGTH = 4 << 20
#: With more entries than this that are no events, the file is refused.
_MAX_NON_EVENTS = 10_000
_MAX_REPAIR_LENGTH = 1 << 16
_SEPARATOR = re.compile(r"[\s,\0]*")
#: The start of an event, up to the end of its first key.
_EVENT_START = re.compile(r'\{\s*"\w*"')
#: How much is read, and at most parsed, at once. More is slower, as it outgrows the CPU's cache.
_CHUNK_LENGTH = 1 << 18
#: A stretch that msgspec refuses is narrowed down to about this length.
_SHORTEST_STRETCH = 1 << 10
#: A batch has a fixed cost for the readers, so a smaller one waits for more events.
_MIN_BATCH_SIZE = 1000


class _SyntaxError(TraceError):
    """A trace is not valid JSON."""


class _TruncatedError(Exception):
    """The file ends in the middle of a value."""


class JsonEventStream:
    """Iterates over lists of events, from a JSON array or from an object's `traceEvents`."""

    def __init__(self, file: InputFile) -> None:
        #: The top-level values other than the events. It is complete once iteration has ended.
        self.metadata: dict[str, Any] = {}
        #: Whether the file ends in the middle of an event.
        self.truncated = False
        #: How many events were too broken to be read.
        self.skipped_count = 0
        self._non_event_count = 0
        self._file = file
        self._decode = codecs.getincrementaldecoder(file.encoding)("replace").decode
        self._buffer = ""
        self._position = 0
        #: The line of the file on which the buffer ends, for error messages.
        self._last_line = 1
        self._stretch_length = _CHUNK_LENGTH
        self._batch: list[Event] = []
        #: Once the file is known to be a trace, bad JSON means damage and not another file type.
        self._is_trace = False

    def __iter__(self) -> Iterator[list[Event]]:
        try:
            first_char = self._peek()
            self._position += 1
            if first_char == "[":
                yield from self._read_event_array()
            elif first_char == "{":
                yield from self._read_top_level_object()
            if self._is_trace and self._peek():
                raise self._syntax_error("text after the end of the trace", self._position)
        except _TruncatedError:
            self.truncated = True
        except RecursionError:
            if not self._is_trace:
                raise self._not_a_trace_error() from None
            raise TraceError(
                f"{self._file.path}: The JSON is nested deeper than the limit of about 1,000 "
                "levels."
            ) from None
        self.truncated |= self._file.truncated
        if not self._is_trace:
            raise self._not_a_trace_error()
        yield self._batch

    def _not_a_trace_error(self) -> TraceError:
        return NotATraceError(
            f"{self._file.path}: The file is not a trace. xprof-tags reads Chrome trace JSON, "
            "Nsight Systems reports and their SQLite exports, and cProfile files."
        )

    def _syntax_error(self, cause: str, position: int) -> TraceError:
        if not self._is_trace:
            return self._not_a_trace_error()
        line = self._last_line - self._buffer.count("\n", position)
        return _SyntaxError(f"{self._file.path}: The JSON is damaged in line {line} ({cause}).")

    def _read_top_level_object(self) -> Iterator[list[Event]]:
        while self._peek() == '"':
            key = self._read_value()
            if self._peek() != ":":
                break
            self._position += 1
            if self._peek() == "[" and key == "traceEvents":
                self._position += 1
                self._is_trace = True
                yield from self._read_event_array()
            else:
                self.metadata[key] = self._read_top_level_value()
        if self._peek() == "}":
            self._position += 1

    def _read_top_level_value(self) -> Any:
        if self._peek() == '"' and (found := json_repair.read_string(self._text_ahead())):
            self._position += found.length
            return found.value
        return self._read_value(may_skip=True)

    def _skip_value(self) -> None:
        """Pass over a value without making its objects."""
        while True:
            # Each character becomes one byte, so that the error gives a position in the buffer.
            text = self._buffer[self._position :].encode("ascii", "replace") + b" !"
            try:
                msgspec.json.decode(text, type=msgspec.Raw)
            except msgspec.DecodeError as error:
                found = re.search(r"(trailing characters )?\(byte (\d+)\)", str(error))
            if found and found[1]:
                self._position += int(found[2]) - 1
                return
            is_whole = found and int(found[2]) < len(text) - 8
            if is_whole or len(text) > MAX_VALUE_LENGTH or not self._refill():
                break
        if len(text) > MAX_VALUE_LENGTH:
            raise self._too_large_error()
        self._read_value()  # It isn't strict JSON, or it is cut off.

    def _too_large_error(self) -> TraceError:
        cause = f"a value is larger than the limit of {MAX_VALUE_LENGTH >> 20} MB"
        return self._syntax_error(cause, self._position)

    def _read_event(self) -> None:
        """Add the event at the current position to the batch, however it is written."""
        if len(self._buffer) - self._position < _SHORTEST_STRETCH:  # A failed parse is slow.
            self._refill()
        try:
            fields = self._read_value(may_skip=not self._is_trace)
        except (_SyntaxError, _TruncatedError):
            repaired = json_repair.read_event(self._text_ahead()) if self._is_trace else None
            if repaired is None:
                raise
            fields = repaired.value
            self._position += repaired.length
        if not (isinstance(fields, dict) and "ph" in fields):
            self._non_event_count += 1
            if not self._is_trace or self._non_event_count > _MAX_NON_EVENTS:
                cause = f"over {_MAX_NON_EVENTS:,} entries are no events"
                raise self._syntax_error(cause, self._position)
        self._is_trace = True
        if isinstance(fields, dict):
            self._batch.append(Event.from_dict(fields))
        else:
            self.skipped_count += 1

    def _read_stretch(self) -> int:
        """Add the events that follow to the batch, if they are strict JSON.

        Returns how many characters had best be parsed one event at a time before the next try.
        """
        buffer = self._buffer
        separator = _SEPARATOR.match(buffer, self._position)
        assert separator is not None
        start = separator.end()
        if (event_start := _EVENT_START.match(buffer, start)) is None:
            return 0
        # To find where an event ends, assume that it is followed by what followed the last one.
        boundary = "}" + separator[0] + event_start[0]
        while end := buffer.rfind(boundary, start, start + self._stretch_length) + 1:
            try:
                self._batch += decode_events(f"[{buffer[start:end]}]")
            except DECODE_ERRORS:
                self._stretch_length = max((end - start) // 4, _SHORTEST_STRETCH)
                if end - start <= _SHORTEST_STRETCH:
                    return end - start
            else:
                self._position = end
                break
        self._stretch_length = min(2 * self._stretch_length, _CHUNK_LENGTH)
        return 0

    def _text_ahead(self) -> str:
        if len(self._buffer) - self._position < _MAX_REPAIR_LENGTH:
            self._refill()
        return self._buffer[self._position : self._position + _MAX_REPAIR_LENGTH]

    def _read_event_array(self) -> Iterator[list[Event]]:
        slow_length = 0
        while (next_char := self._peek()) and next_char != "]":
            start = self._position
            self._read_event()
            if self._position > start:  # It isn't if the buffer was refilled.
                slow_length -= self._position - start
            if slow_length <= 0:
                slow_length = self._read_stretch()
            if len(self._batch) >= _MIN_BATCH_SIZE:
                yield self._batch
                self._batch = []
        self._position += len(next_char)

    def _refill(self) -> bool:
        """Drop the parsed text from the buffer and read more. Return False at the file's end."""
        data = self._file.read(max(_CHUNK_LENGTH, len(self._buffer) - self._position))
        if data:
            text = self._decode(data)
            self._last_line += text.count("\n")
            self._buffer = self._buffer[self._position :] + text
            self._position = 0
        return bool(data)

    def _peek(self) -> str:
        """Skip separators and return the next character, or "" at the end of the file."""
        while True:
            separator = _SEPARATOR.match(self._buffer, self._position)
            assert separator is not None
            self._position = separator.end()
            if self._position < len(self._buffer) or not self._refill():
                return self._buffer[self._position : self._position + 1]

    def _read_value(self, *, may_skip: bool = False) -> Any:
        """Parse the JSON value at the current position, reading more of the file as needed."""
        while True:
            try:
                value, end = json_repair.DECODER.raw_decode(self._buffer, self._position)
            except json.JSONDecodeError as error:
                # If the buffer ends inside a token, the parser fails up to a few characters before
                # that end, or at the start of the string. An error anywhere else is real damage.
                unparsed = self._buffer[error.pos :].rstrip("\0")
                if len(unparsed) > 8 and not error.msg.startswith("Unterminated string"):
                    raise self._syntax_error(error.msg, error.pos) from None
                if may_skip and len(self._buffer) - self._position > _MAX_USEFUL_LENGTH:
                    self._skip_value()
                    return None
                if len(self._buffer) - self._position > MAX_VALUE_LENGTH:
                    raise self._too_large_error() from None
                if not self._refill():
                    raise _TruncatedError from None
            except ValueError:
                raise self._syntax_error("a number has too many digits", self._position) from None
            else:
                # A number at the very end of the buffer may continue in the next chunk.
                if end < len(self._buffer) or not self._refill():
                    self._position = end
                    return value
