"""Streams the events of a Chrome trace in batches, so that a file of any size can be read.

It forgives what real traces lack or have to spare: the closing brackets, and commas.
"""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

from xprof_tags.analysis.model import TraceError
from xprof_tags.analysis.readers.files import File, ForeignFile

#: The most text that one event, or one value beside the events, may take.
MAX_VALUE = 64 << 20
_BETWEEN = re.compile(r"[\s,\0]*")
_DECODER = json.JSONDecoder(strict=False)


class _End(Exception):
    """The text ends inside a value."""


class JsonEvents:
    def __init__(self, file: File) -> None:
        #: The top-level values beside the events. Whole once the events have been read.
        self.beside: dict[str, Any] = {}
        #: Whether the file ends in the middle of an event.
        self.cut_off = False
        self._file = file
        encoding = json.detect_encoding(file.head)
        self._decode = codecs.getincrementaldecoder(encoding)("replace").decode
        self._text, self._at, self._line = "", 0, 1
        self._found = False

    def __iter__(self) -> Iterator[list[Any]]:
        try:
            first = self._peek()
            self._at += 1
            if first == "[":
                yield from self._events()
            elif first == "{":
                yield from self._object()
            if self._found and self._peek():
                raise self._damaged("text after the end of the trace", self._at)
        except _End:
            self.cut_off = True
        except RecursionError:
            raise TraceError(
                f"{self._file.path}: its JSON is nested past the limit of about 1,000 levels."
            ) from None
        self.cut_off |= self._file.cut_off
        if not self._found:
            raise self._foreign()

    def _foreign(self) -> TraceError:
        return ForeignFile(f"{self._file.path}: this is no trace that xprof-tags can read.")

    def _damaged(self, what: str, at: int) -> TraceError:
        if not self._found:
            return self._foreign()
        line = self._line + self._text.count("\n", 0, at)
        return TraceError(f"{self._file.path}: the JSON is damaged in line {line} ({what}).")

    def _object(self) -> Iterator[list[Any]]:
        while self._peek() == '"':
            key = self._value()
            if self._peek() != ":":
                break
            self._at += 1
            if self._peek() == "[" and key == "traceEvents":
                self._at += 1
                self._found = True
                yield from self._events()
            else:
                self.beside[key] = self._value()
        if self._peek() == "}":
            self._at += 1

    def _events(self) -> Iterator[list[Any]]:
        while (next_char := self._peek()) and next_char != "]":
            event = self._value()
            if not self._found and not (isinstance(event, dict) and "ph" in event):
                raise self._foreign()
            self._found = True
            # One call of the C parser for all whole events in hand is several times faster.
            # What parts this event from the next most likely parts the last two as well.
            gap = _BETWEEN.match(self._text, self._at)
            assert gap is not None
            cut = self._text.rfind("}" + gap[0] + "{", gap.end())
            batch = [event]
            if cut > 0:
                try:
                    batch += _DECODER.decode("[" + self._text[gap.end() : cut + 1] + "]")
                    self._at = cut + 1
                except ValueError:
                    text = self._text
                    while self._peek() not in "]" and self._text is text and self._at < cut:
                        yield batch
                        batch = [self._value()]
            yield batch
        self._at += len(next_char)

    def _more(self) -> bool:
        data = self._file.read(max(1 << 20, len(self._text) - self._at))
        if data:
            self._line += self._text.count("\n", 0, self._at)
            self._text, self._at = self._text[self._at :] + self._decode(data), 0
        return bool(data)

    def _peek(self) -> str:
        """The next character that matters, or "" at the end."""
        while True:
            gap = _BETWEEN.match(self._text, self._at)
            assert gap is not None
            self._at = gap.end()
            if self._at < len(self._text) or not self._more():
                return self._text[self._at : self._at + 1]

    def _value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                # The parser stops a few characters before the end of a word that is cut in two.
                rest = self._text[error.pos :].rstrip("\0")
                if len(rest) > 8 and not error.msg.startswith("Unterminated string"):
                    raise self._damaged(error.msg, error.pos) from None
                if len(self._text) - self._at > MAX_VALUE:
                    limit = f"a value past the limit of {MAX_VALUE >> 20} MB"
                    raise self._damaged(limit, self._at) from None
                if not self._more():
                    raise _End from None
            except ValueError:
                raise self._damaged("a number with too many digits", self._at) from None
            else:
                if end < len(self._text) or not self._more():  # a number may go on
                    self._at = end
                    return value
