"""Finds the loops of a Python function, and the order of its calls, in its bytecode.

The source may be missing or may have changed. Offsets alone won't do either: Python 3.12 moves
`except` blocks to the end of a function, and they jump back without being loops.
"""

from __future__ import annotations

import dis
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from types import CodeType

_JUMPS = {*dis.hasjrel, *dis.hasjabs}
#: Python 3.10 has no such instructions, since any of its jumps may go backward.
_BACKWARD_JUMPS = {code for name, code in dis.opmap.items() if "JUMP_BACKWARD" in name}
#: The instructions after which the next one doesn't run.
_ENDS = {
    *("JUMP_ABSOLUTE", "JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"),
    *("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"),
}


class ControlFlow:
    """A function's control-flow graph. Its nodes are the positions of the instructions."""

    def __init__(self, code: CodeType) -> None:
        self._code = code

    def loops_around(self, offset: int) -> list[int]:
        """The first instruction of each loop that an offset lies in, outermost first."""
        if _BACKWARD_JUMPS and _BACKWARD_JUMPS.isdisjoint(self._code.co_code[offset::2]):
            return []
        position = self._position(offset)
        return [head for head, body in self._loops if position in body]

    def leads_to(self, first: int, second: int, within: int | None) -> bool:
        """Whether the offset `second` can run after `first`, in one turn of the loop `within`."""
        starts = self._successors[self._position(first)]
        return self._position(second) in _reachable(self._successors, starts, avoiding=within)

    def is_same_call(self, first: int, second: int) -> bool:
        return first == second or self._position(first) == self._position(second)

    def _position(self, offset: int) -> int:
        position = max(bisect_right(self._offsets, offset) - 1, 0)
        # Once Python 3.11 has specialised a call, the instruction before it makes the call.
        return position + (self._instructions[position].opname == "PRECALL")

    @cached_property
    def _instructions(self) -> list[dis.Instruction]:
        return list(dis.get_instructions(self._code))

    @cached_property
    def _offsets(self) -> list[int]:
        return [instruction.offset for instruction in self._instructions]

    @cached_property
    def _successors(self) -> dict[int, list[int]]:
        successors: dict[int, list[int]] = defaultdict(list)
        for position, instruction in enumerate(self._instructions):
            if instruction.opname not in _ENDS:
                successors[position].append(position + 1)
            if instruction.opcode in _JUMPS:
                successors[position].append(self._position(instruction.argval))
        # In Python 3.10, a jump leads to each handler instead.
        for entry in getattr(dis.Bytecode(self._code), "exception_entries", ()):
            for position in range(self._position(entry.start), self._position(entry.end - 1) + 1):
                successors[position].append(self._position(entry.target))
        return successors

    @cached_property
    def _loops(self) -> list[tuple[int, set[int]]]:
        """Each loop's first instruction and its body, with the largest loop first."""
        predecessors: dict[int, list[int]] = defaultdict(list)
        backward_jumps: dict[int, list[int]] = defaultdict(list)
        for source, targets in list(self._successors.items()):
            for target in targets:
                predecessors[target].append(source)
                if target <= source:
                    backward_jumps[target].append(source)
        loops = []
        for head, sources in backward_jumps.items():
            # A jump closes a loop if nothing reaches it without passing its target.
            outside = _reachable(self._successors, [0], avoiding=head)
            if ends := [source for source in sources if source not in outside]:
                loops.append((head, {head} | _reachable(predecessors, ends, avoiding=head)))
        return sorted(loops, key=lambda loop: -len(loop[1]))


def _reachable(
    edges: Mapping[int, Sequence[int]], starts: Sequence[int], avoiding: int | None
) -> set[int]:
    found, waiting = set(), list(starts)
    while waiting:
        if (node := waiting.pop()) not in found and node != avoiding:
            found.add(node)
            waiting += edges.get(node, ())
    return found


@lru_cache(maxsize=512)
def of(code: CodeType) -> ControlFlow:
    return ControlFlow(code)
