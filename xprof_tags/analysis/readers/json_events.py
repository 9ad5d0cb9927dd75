"""Streams the events of a Chrome trace in batches, so that a file of any size can be read.

Real traces are often not strict JSON, so closing brackets may be missing, and commas may be
missing or repeated. Strings may lack their escapes, which `json_repair` deals with.
"""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

from xprof_tags.analysis.model import TraceError
from xprof_tags.analysis.readers import json_repair
from xprof_tags.analysis.readers.files import InputFile, NotATraceError

#: The most characters that one event, or one top-level value, may take.
MAX_VALUE_LENGTH = 64 << 20
_MAX_REPAIR_LENGTH = 1 << 16
_SEPARATOR = re.compile(r"[\s,\0]*")
_DECODER = json.JSONDecoder(strict=False)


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
        self._file = file
        encoding = json.detect_encoding(file.head)
        self._decode = codecs.getincrementaldecoder(encoding)("replace").decode
        self._buffer = ""
        self._position = 0
        #: The line of the file on which the buffer starts, for error messages.
        self._first_line = 1
        #: Once the file is known to be a trace, bad JSON means damage and not another file type.
        self._is_trace = False

    def __iter__(self) -> Iterator[list[Any]]:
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

    def _not_a_trace_error(self) -> TraceError:
        return NotATraceError(
            f"{self._file.path}: The file is not a trace. xprof-tags reads Chrome trace JSON, "
            "Nsight Systems reports and their SQLite exports, and cProfile files."
        )

    def _syntax_error(self, cause: str, position: int) -> TraceError:
        if not self._is_trace:
            return self._not_a_trace_error()
        line = self._first_line + self._buffer.count("\n", 0, position)
        return _SyntaxError(f"{self._file.path}: The JSON is damaged in line {line} ({cause}).")

    def _read_top_level_object(self) -> Iterator[list[Any]]:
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
        return self._read_value()

    def _read_event(self) -> list[Any]:
        """Parse the event at the current position. The list is empty if it had to be skipped."""
        try:
            return [self._read_value()]
        except (_SyntaxError, _TruncatedError):
            repaired = json_repair.read_event(self._text_ahead()) if self._is_trace else None
            if repaired is None:
                raise
        self._position += repaired.length
        self.skipped_count += repaired.value is None
        return [] if repaired.value is None else [repaired.value]

    def _text_ahead(self) -> str:
        if len(self._buffer) - self._position < _MAX_REPAIR_LENGTH:
            self._refill()
        return self._buffer[self._position : self._position + _MAX_REPAIR_LENGTH]

    def _read_event_array(self) -> Iterator[list[Any]]:
        while (next_char := self._peek()) and next_char != "]":
            batch = self._read_event()
            if not self._is_trace and not (isinstance(batch[0], dict) and "ph" in batch[0]):
                raise self._not_a_trace_error()
            self._is_trace = True
            # Parsing all complete events in the buffer with one call is several times faster than
            # parsing them one by one. To find where they end, assume that the separator after
            # this event also separates the last two.
            separator = _SEPARATOR.match(self._buffer, self._position)
            assert separator is not None
            last_brace = self._buffer.rfind("}" + separator[0] + "{", separator.end())
            if last_brace > 0:
                try:
                    batch += _DECODER.decode(f"[{self._buffer[separator.end() : last_brace + 1]}]")
                    self._position = last_brace + 1
                except ValueError:
                    # The guess was wrong, or the JSON is not strict. Parse this stretch one event
                    # at a time, until the array ends or the buffer is refilled.
                    buffer = self._buffer
                    while (
                        self._peek() not in ("]", "")
                        and self._buffer is buffer
                        and self._position < last_brace
                    ):
                        yield batch
                        batch = self._read_event()
            yield batch
        self._position += len(next_char)

    def _refill(self) -> bool:
        """Drop the parsed text from the buffer and read more. Return False at the file's end."""
        data = self._file.read(max(1 << 20, len(self._buffer) - self._position))
        if data:
            self._first_line += self._buffer.count("\n", 0, self._position)
            self._buffer = self._buffer[self._position :] + self._decode(data)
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

    def _read_value(self) -> Any:
        """Parse the JSON value at the current position, reading more of the file as needed."""
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._position)
            except json.JSONDecodeError as error:
                # If the buffer ends inside a token, the parser fails up to a few characters before
                # that end, or at the start of the string. An error anywhere else is real damage.
                unparsed = self._buffer[error.pos :].rstrip("\0")
                if len(unparsed) > 8 and not error.msg.startswith("Unterminated string"):
                    raise self._syntax_error(error.msg, error.pos) from None
                if len(self._buffer) - self._position > MAX_VALUE_LENGTH:
                    cause = f"a value is larger than the limit of {MAX_VALUE_LENGTH >> 20} MB"
                    raise self._syntax_error(cause, self._position) from None
                if not self._refill():
                    raise _TruncatedError from None
            except ValueError:
                raise self._syntax_error("a number has too many digits", self._position) from None
            else:
                # A number at the very end of the buffer may continue in the next chunk.
                if end < len(self._buffer) or not self._refill():
                    self._position = end
                    return value
