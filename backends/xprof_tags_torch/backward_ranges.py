"""Ranges for the layers' backward passes.

Module backward hooks raise with an in-place ReLU, and tensor hooks mis-nest. So each forward
call notes autograd's sequence numbers, and hooks the graph nodes that were made in between.
Autograd runs nodes from the highest number down, so one call's nodes run together.
"""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from xprof_tags.backend import BackwardRange

#: Whether torch has the private functions that this module needs.
IS_SUPPORTED = hasattr(torch.autograd, "_get_sequence_nr") and hasattr(
    torch._C, "_current_graph_task_id"
)


class ForwardCall:
    """One forward call of a layer, which leaves hooks on the graph nodes that it made."""

    def __init__(self, backward_range: BackwardRange, outer: ForwardCall | None) -> None:
        self._outer_ranges: tuple[BackwardRange, ...] = outer._ranges if outer else ()
        self._ranges: tuple[BackwardRange, ...] = (*self._outer_ranges, backward_range)
        #: The sequence numbers of the nodes that inner calls have hooked already.
        self._hooked: set[int] = outer._hooked if outer else set()
        self._first_number = torch.autograd._get_sequence_nr()

    def finish(self, output: object) -> None:
        numbers = range(self._first_number, torch.autograd._get_sequence_nr())
        nodes: dict[int, Any] = {}
        to_visit = [tensor.grad_fn for tensor in _tensors(output, set())] if numbers else []
        while to_visit:
            node = to_visit.pop()
            if node is not None and (n := node._sequence_nr()) in numbers and n not in nodes:
                nodes[n] = node
                to_visit += [earlier for earlier, _ in node.next_functions]
        for number in nodes.keys() - self._hooked:
            nodes[number].register_prehook(self._before_node)
        self._hooked.update(nodes)
        if nodes:
            nodes[min(nodes)].register_hook(self._after_last_node)

    def _before_node(self, gradients: object) -> None:
        if not torch.compiler.is_dynamo_compiling():
            _BackwardPass.current().move_to(self._ranges)

    def _after_last_node(self, inputs: object, outputs: object) -> None:
        if not torch.compiler.is_dynamo_compiling():
            backward_pass = _BackwardPass.current()
            if self._ranges[-1] in backward_pass.open_ranges:
                backward_pass.move_to(self._outer_ranges)


def _tensors(value: Any, seen: set[int]) -> Iterator[Any]:
    """The tensors in a layer's output, which may be nested in containers."""
    if isinstance(value, torch.Tensor):
        yield value
    elif id(value) not in seen:
        seen.add(id(value))
        if dataclasses.is_dataclass(value):
            parts = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
        elif isinstance(value, Mapping):
            parts = list(value.values())
        else:
            parts = list(value) if isinstance(value, list | tuple) else []
        for part in parts:
            yield from _tensors(part, seen)


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.passes: list[_BackwardPass] = []  # Re-entrant checkpointing runs one inside another.


_thread = _ThreadState()


class _BackwardPass:
    """One `backward()` on one thread, and the ranges that it has open there."""

    def __init__(self, task_id: int) -> None:
        self.task_id = task_id
        self.open_ranges: list[BackwardRange] = []
        self.has_ended = False
        torch.autograd.Variable._execution_engine.queue_callback(_EndOfPass(self))

    @staticmethod
    def current() -> _BackwardPass:
        _BackwardPass.close_ended()
        task_id, passes = torch._C._current_graph_task_id(), _thread.passes
        if not passes or passes[-1].task_id != task_id:
            passes.append(_BackwardPass(task_id))
        return passes[-1]

    @staticmethod
    def close_ended() -> None:
        passes = _thread.passes
        while passes and passes[-1].has_ended:
            passes.pop().move_to(())

    def move_to(self, ranges: tuple[BackwardRange, ...]) -> None:
        """Close and open ranges until just these are open, outermost first."""
        while tuple(self.open_ranges) != ranges[: len(self.open_ranges)]:
            self.open_ranges.pop().close()
        for backward_range in ranges[len(self.open_ranges) :]:
            self.open_ranges.append(backward_range)
            backward_range.open()


class _EndOfPass:
    """Autograd calls this when a pass is done. After an error it only drops it, hence `__del__`.

    If that happens on another thread, the pass's own thread closes the ranges at its next pass.
    """

    def __init__(self, backward_pass: _BackwardPass) -> None:
        self._pass = backward_pass

    def __call__(self) -> None:
        self._pass.has_ended = True
        self._pass.close_ended()

    __del__ = __call__
