"""Where in the program a call is made, and which of the program's loops it is in.

No frame is kept, and no variable is read, since either would keep the program's tensors alive.
"""

from __future__ import annotations

import inspect
import opcode
import sys
from dataclasses import dataclass
from types import CodeType, FrameType

from xprof_tags._annotate.automatic import control_flow
from xprof_tags._base import disguises

_FOR_ITER = opcode.opmap["FOR_ITER"]
#: A program that keeps making code, or recurses to ever new depths, would fill the memory.
_MOST_SITES = 4096

#: A function that is running, and the offset of its instruction.
Frame = tuple[CodeType, int]


@dataclass(eq=False)
class Loop:
    """A `for` or `while` statement, reached through one chain of calls."""

    #: The position of its function in that chain.
    level: int
    #: The position of its first instruction in that function.
    head: int
    #: Whether its turns are parts of a step. It is None until that is known.
    is_inner: bool | None = None
    #: Whether a batch has been fetched in it.
    fetches: bool = False


class Site:
    """One chain of calls that leads to a framework's function. Both lists begin outermost."""

    def __init__(self, frames: list[Frame], loops: list[Loop]) -> None:
        self._frames = frames
        self.loops = loops
        self._same_turns: dict[Site, int] = {}
        #: The `for` statement that asks for an item here, also through generators such as tqdm's.
        #: Such a loop exhausts its iterator or drops it, so its end can be seen.
        self.for_loop: Loop | None = None
        for level, (code, offset) in reversed(list(enumerate(frames))):
            if code.co_code[offset] != _FOR_ITER:
                break
            if not code.co_flags & inspect.CO_GENERATOR:
                self.for_loop = next((each for each in loops[::-1] if each.level == level), None)
                break

    def count_same_turns(self, previous: Site) -> int:
        """How many of the loops, from the outermost, are still in the turn of `previous`."""
        if (count := self._same_turns.get(previous)) is None:
            shared = [loop for loop in self.loops if loop in previous.loops]
            count = len(shared) - bool(shared and not self._can_follow(previous, shared[-1]))
            self._same_turns[previous] = count
        return count

    def _can_follow(self, previous: Site, loop: Loop) -> bool:
        for level in range(loop.level, min(len(self._frames), len(previous._frames))):
            (code, offset), (earlier_code, earlier) = self._frames[level], previous._frames[level]
            if code is not earlier_code:
                return False
            flow = control_flow.of(code)
            if not flow.is_same_call(earlier, offset):
                return flow.leads_to(earlier, offset, loop.head if level == loop.level else None)
        # An optimizer's update ends after the calls of its closure.
        return len(self._frames) < len(previous._frames)


class Sites:
    """Gives the same Site for the same chain of calls, and the same Loop for the same loop."""

    def __init__(self) -> None:
        # The keys have the ids of code objects, whose hash is slow. The Sites keep those alive.
        self._sites: dict[tuple[int, ...], Site] = {}
        self._loops: dict[tuple[object, ...], Loop] = {}

    def here(self, own_frames: int = 0) -> Site:
        """`own_frames` of the callers are known to be ours. Each that is visited costs time."""
        key: list[int] = []
        frame: FrameType | None = sys._getframe(1 + own_frames)
        while frame is not None:
            key += (id(frame.f_code), frame.f_lasti)
            frame = frame.f_back
        if (site := self._sites.get(chain := tuple(key))) is None:
            if len(self._sites) >= _MOST_SITES:
                self._sites.clear()
                self._loops.clear()
            site = self._sites[chain] = self._make_site(sys._getframe(1))
        return site

    def _make_site(self, frame: FrameType | None) -> Site:
        frames: list[Frame] = []
        while frame is not None:
            if not _is_ours(frame):
                frames.insert(0, (frame.f_code, frame.f_lasti))
            frame = frame.f_back
        loops = []
        for level, (code, offset) in enumerate(frames):
            for head in control_flow.of(code).loops_around(offset):
                callers = tuple((id(each), at) for each, at in frames[:level])
                loops.append(self._loops.setdefault((callers, id(code), head), Loop(level, head)))
        return Site(frames, loops)


def _is_ours(frame: FrameType) -> bool:
    """A disguised wrapper has the globals of the function that it wraps."""
    module = str(frame.f_globals.get("__name__"))
    return module.startswith("xprof_tags") or frame.f_code.co_filename == disguises.FILE_NAME
