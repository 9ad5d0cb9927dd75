"""Finds the offsets in CPython's structures, which differ between releases and builds.

The sampler is the same Python as the job. So it stops a thread of its own in a known function, and
searches its own memory for the values that must be there.
"""

from __future__ import annotations

import _thread
import ctypes
import os
import struct
import sys
from contextlib import suppress
from types import CodeType, FrameType
from typing import NamedTuple

#: Up to Python 3.10 a frame is an object, and holds the index of its instruction, not the address.
FRAMES_ARE_OBJECTS = sys.version_info < (3, 11)
#: From Python 3.14 on, a frame's references have flags in their lowest bits.
POINTER_BITS = ~3
_INTERPRETER_SIZE, _THREAD_SIZE, _FRAME_SIZE = 1 << 16, 256, 128
_DATA_OF_FRAME_OBJECT, _GIL_IS_WITHIN = 24, 1 << 14


class StoppedThread(NamedTuple):
    state: int
    ident: int
    frame: FrameType
    #: The addresses in the interpreter that pointed to it while it ran.
    pointers_to_it: set[int]


class UnknownLayout(Exception):
    pass


class Layout:
    """Each attribute is an offset in bytes, unless it is called an address."""

    def __init__(self, own_memory: int, stopped: StoppedThread) -> None:
        self._memory = own_memory
        self.runtime_address = _runtime_address()
        interpreter = _call("PyInterpreterState_Get")
        # The newest interpreter comes first, and then the main one.
        self.main_interpreter = self._find(self.runtime_address, interpreter, _INTERPRETER_SIZE) + 8
        thread, thread_id, frame, pointers = stopped
        #: The thread that last took the GIL. An integer follows, which is 1 while that holds it.
        self.gil_holder_address = min(pointers & _pointers_to_this_thread(own_memory), default=0)
        self.newest_thread = self._find(interpreter, thread, _INTERPRETER_SIZE)
        self.older_thread = self._find(thread, _call("PyThreadState_Get"), _THREAD_SIZE)
        self.thread_id = self._find(thread, thread_id, _THREAD_SIZE)
        self._find_in_frame(thread, frame)
        self._find_in_code()

    def _find_in_frame(self, thread: int, frame: FrameType) -> None:
        address, code = self._address_of(frame), id(frame.f_code)
        #: The offsets of the pointers that lead from a thread to its innermost frame.
        self.path_to_frame = self._path(thread, address)
        self.code = self._find(address, code, _FRAME_SIZE, mask=POINTER_BITS)
        self.caller = self._find(address, self._address_of(frame.f_back), _FRAME_SIZE)
        if FRAMES_ARE_OBJECTS:
            self.instruction = self._find(address, frame.f_lasti // 2, _FRAME_SIZE, "i")
        else:
            instruction = code + CodeType.__basicsize__ + frame.f_lasti
            self.instruction = self._find(address, instruction, _FRAME_SIZE)
        self.frame_size = max(self.code, self.caller, self.instruction) + 8

    def _find_in_code(self) -> None:
        code, size = Layout._find.__code__.replace(co_firstlineno=123_456), CodeType.__basicsize__
        self.file = self._find(id(code), id(code.co_filename), size)
        self.name = self._find(id(code), id(getattr(code, "co_qualname", code.co_name)), size)
        self.line_table = self._find(id(code), id(code.co_linetable), size)
        self.first_line = self._find(id(code), code.co_firstlineno, size, "i")

    def _address_of(self, frame: FrameType | None) -> int:
        if FRAMES_ARE_OBJECTS:
            return id(frame)
        return self._values(id(frame) + _DATA_OF_FRAME_OBJECT, 8)[0]

    def _path(self, thread: int, frame: int) -> tuple[int, ...]:
        """Python 3.11 and 3.12 keep the pointer on the C stack, and point to that."""
        pointers = self._values(thread, _THREAD_SIZE)
        if frame in pointers:
            return (8 * pointers.index(frame),)
        for index, pointer in enumerate(pointers):
            with suppress(OSError, OverflowError, UnknownLayout):
                return 8 * index, self._find(pointer, frame, 16)
        raise UnknownLayout

    def _values(self, address: int, size: int, kind: str = "Q") -> list[int]:
        return [
            value for (value,) in struct.iter_unpack(kind, os.pread(self._memory, size, address))
        ]

    def _find(self, address: int, value: int, size: int, kind: str = "Q", mask: int = -1) -> int:
        for index, found in enumerate(self._values(address, size, kind)):
            if found & mask == value:
                return index * struct.calcsize(kind)
        raise UnknownLayout


def _call(name: str) -> int:
    return int(ctypes.PYFUNCTYPE(ctypes.c_void_p)((name, ctypes.pythonapi))())


def _runtime_address() -> int:
    return ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, "_PyRuntime"))


def _pointers_to_this_thread(memory: int) -> set[int]:
    """Up to Python 3.11 the GIL is in the runtime, and later in the interpreter."""
    start = _runtime_address() if sys.version_info < (3, 12) else _call("PyInterpreterState_Get")
    thread, words = _call("PyThreadState_Get"), memoryview(os.pread(memory, _GIL_IS_WITHIN, start))
    return {start + 8 * index for index, word in enumerate(words.cast("Q")) if word == thread}


def stop_a_thread(own_memory: int) -> StoppedThread:
    """Start a thread that waits for good."""
    found, has_stopped, never = [], _thread.allocate_lock(), _thread.allocate_lock()

    def wait() -> None:
        state, pointers = _call("PyThreadState_Get"), _pointers_to_this_thread(own_memory)
        found.append(StoppedThread(state, _thread.get_ident(), sys._getframe(), pointers))
        has_stopped.release()
        never.acquire()

    has_stopped.acquire()
    never.acquire()
    sys.setswitchinterval(60)  # So the thread keeps the GIL until it is at its last line.
    _thread.start_new_thread(lambda: wait(), ())
    has_stopped.acquire()
    return found[0]
