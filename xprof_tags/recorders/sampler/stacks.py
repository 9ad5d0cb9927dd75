"""Reads Python stacks from a running process. It only reads, so it can't disturb that process."""

from __future__ import annotations

import os
import struct
import sys
from bisect import bisect_right
from types import CodeType

from .layout import FRAMES_ARE_OBJECTS, POINTER_BITS, Layout

#: What reading raises if the process has changed or freed the memory meanwhile.
TORN_READ = (OSError, OverflowError, ValueError, struct.error)
_MOST_FRAMES, _MOST_THREADS, _MOST_CODES, _LONGEST_OBJECT = 2000, 2000, 20_000, 1 << 20
_PAGE = 4096
_TYPE, _LENGTH, _STRING_STATE, _BYTES_DATA = 8, 16, 32, 32
_ASCII_DATA, _OTHER_STRING_DATA = sys.getsizeof("") - 1, str.__basicsize__ - 8
_ENCODINGS = {1: "latin-1", 2: "utf-16", 4: "utf-32"}
_pointer_at, _int_at = struct.Struct("Q").unpack_from, struct.Struct("i").unpack_from
_instruction_at = _int_at if FRAMES_ARE_OBJECTS else _pointer_at


class Code:
    """A function's code. Up to Python 3.10, its name lacks the class."""

    def __init__(self, file: str, name: str, first_line: int, line_table: bytes) -> None:
        self.file, self.name = file, name
        # This Python decodes the table, as its format is private.
        stand_in = (lambda: None).__code__.replace(
            co_firstlineno=first_line, co_linetable=line_table
        )
        spans = list(stand_in.co_lines())
        self._starts = [start for start, _, _ in spans]
        self._lines = [line or first_line for _, _, line in spans] or [first_line]
        self.size = spans[-1][1] if spans else _LONGEST_OBJECT

    def line_at(self, offset: int) -> int:
        return self._lines[max(bisect_right(self._starts, offset) - 1, 0)]


#: A function that is running, and the offset of its instruction.
Frame = tuple[Code, int]
#: The code and the instruction of each frame as they are in memory, innermost first.
Addresses = tuple[tuple[int, ...], ...]


class Process:
    """`shift` is how much higher its Python lies in memory than this one."""

    def __init__(self, layout: Layout, memory: int, shift: int) -> None:
        self._layout, self._memory, self._shift = layout, memory, shift
        self._codes: dict[tuple[int, bytes], Code] = {}

    def runs_this_python(self) -> bool:
        try:
            return self._pointer(id(CodeType) + self._shift + _TYPE) == id(type) + self._shift
        except TORN_READ:
            return False

    def has_ended(self) -> bool:
        try:
            return not os.pread(self._memory, 1, 0)
        except OSError:  # The memory exists, and has nothing at that address.
            return False

    def threads(self) -> dict[int, int]:
        """The address of each thread's state by its `get_ident()`, with the oldest last."""
        layout, threads = self._layout, {}
        interpreter = self._pointer(layout.runtime_address + self._shift + layout.main_interpreter)
        thread = self._pointer(interpreter + layout.newest_thread)
        for _ in range(_MOST_THREADS):
            if not thread:
                break
            threads[self._pointer(thread + layout.thread_id)] = thread
            thread = self._pointer(thread + layout.older_thread)
        return threads

    def holds_gil(self, thread: int) -> bool:
        if not (address := self._layout.gil_holder_address):
            return False
        return struct.unpack("Qi", self._read(address + self._shift, 12)) == (thread, 1)

    def addresses(self, thread: int) -> Addresses:
        """Read a thread's frames. This is quick, since they keep changing. Their code doesn't."""
        layout, address = self._layout, thread
        found: list[tuple[int, ...]] = []
        for offset in layout.path_to_frame:
            address = self._pointer(address + offset)
        block, block_start = b"", 0
        while address:
            if len(found) == _MOST_FRAMES:
                raise ValueError("The frames form a cycle.")
            if not 0 <= address - block_start <= len(block) - layout.frame_size:
                block_start = address & -_PAGE  # Its callers are usually just below it.
                block = self._read(block_start, address - block_start + layout.frame_size)
            at = address - block_start
            code, instruction = (
                _pointer_at(block, at + layout.code),
                _instruction_at(block, at + layout.instruction),
            )
            found.append(code + instruction)
            (address,) = _pointer_at(block, at + layout.caller)
        return tuple(found)

    def stack(self, addresses: Addresses) -> list[Frame]:
        stack = []
        for reference, instruction in addresses:
            address = reference & POINTER_BITS
            if address != id(None) + self._shift:  # That marks where C code has called Python.
                start = address + CodeType.__basicsize__
                offset = 2 * instruction if FRAMES_ARE_OBJECTS else instruction - start
                if not -2 <= offset <= (code := self._code(address)).size:
                    raise ValueError("The frame has changed.")
                stack.append((code, offset))
        return stack

    def _code(self, address: int) -> Code:
        layout = self._layout
        head = os.pread(self._memory, layout.line_table + 8, address)
        if _pointer_at(head, _TYPE)[0] != id(CodeType) + self._shift:
            raise ValueError("The frame has changed.")
        key = address, head[layout.file :]  # Other code may have taken the address of freed code.
        if (code := self._codes.get(key)) is None:
            if len(self._codes) >= _MOST_CODES:
                self._codes.clear()
            (file,), (name,), (table,) = (
                _pointer_at(head, offset)
                for offset in (layout.file, layout.name, layout.line_table)
            )
            line_table = self._read(table + _BYTES_DATA, self._length(table, bytes))
            (first_line,) = _int_at(head, layout.first_line)
            code = Code(self._string(file), self._string(name), first_line, line_table)
            self._codes[key] = code
        return code

    def _string(self, address: int) -> str:
        length, state = self._length(address, str), self._pointer(address + _STRING_STATE)
        width, is_ascii = state >> 2 & 7, state >> 6 & 1
        data = self._read(
            address + (_ASCII_DATA if is_ascii else _OTHER_STRING_DATA), length * width
        )
        return data.decode(_ENCODINGS.get(width, "ascii"), "surrogatepass")

    def _length(self, address: int, kind: type) -> int:
        length = self._pointer(address + _LENGTH)
        if self._pointer(address + _TYPE) != id(kind) + self._shift or length > _LONGEST_OBJECT:
            raise ValueError("The object has been freed.")
        return length

    def _pointer(self, address: int) -> int:
        pointer: int = _pointer_at(self._read(address, 8))[0]
        return pointer

    def _read(self, address: int, size: int) -> bytes:
        return os.pread(self._memory, size, address)


def shift_of(pid: int) -> int | None:
    """The `shift` of a process that was started anew, once it has loaded Python."""
    mappings = _mappings("self")
    file = [name for start, name in mappings if start <= id(type)][-1]
    starts = [
        next((start for start, name in each if name == file), None)
        for each in (mappings, _mappings(str(pid)))
    ]
    return None if starts[0] is None or starts[1] is None else starts[1] - starts[0]


def _mappings(pid: str) -> list[tuple[int, list[bytes]]]:
    """Each mapping's start, and the name of its file if it has one."""
    with open(f"/proc/{pid}/maps", "rb") as maps:
        return [(int(line.partition(b"-")[0], 16), line.split(maxsplit=5)[5:]) for line in maps]
