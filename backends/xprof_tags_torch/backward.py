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

from xprof_tags import _compilers, _stack
from xprof_tags._base import log
from xprof_tags._functions import Label
from xprof_tags._layer_calls import LayerCall

#: Whether torch has the private names that this needs.
WORKS = hasattr(torch.autograd, "_get_sequence_nr") and hasattr(torch._C, "_current_graph_task_id")


class WatchedCall(LayerCall):
    """A forward call that leaves hooks in the graph. Pickles name this class."""

    def __init__(self, layer: object, label: Label, attribute: str) -> None:
        super().__init__(layer, label, attribute)
        owners = (entry[0] for entry in reversed(_stack.thread.stack))
        outer = next((owner for owner in owners if isinstance(owner, WatchedCall)), None)
        self.span: _Span = _Span(label, outer.span.path if outer else ())
        #: The nodes that inner calls have hooked already.
        self.claimed: set[int] = outer.claimed if outer else set()
        self._first = torch.autograd._get_sequence_nr()

    def leave(self, output: object, failed: bool) -> None:
        super().leave(output, failed)
        try:
            self._hook_nodes(output)
        except Exception as error:
            log.warn_once(
                "backward",
                f"A layer's graph can't be hooked ({log.cause(error)}), so it has no backward "
                "range. Pass backward=False to annotate_layers().",
            )

    def _hook_nodes(self, output: object) -> None:
        numbers = range(self._first, torch.autograd._get_sequence_nr())
        nodes: dict[int, Any] = {}
        todo = [tensor.grad_fn for tensor in _tensors(output, set())] if numbers else []
        while todo:
            node = todo.pop()
            if node is not None and (n := node._sequence_nr()) in numbers and n not in nodes:
                nodes[n] = node
                todo += [earlier for earlier, _ in node.next_functions]
        for number in nodes.keys() - self.claimed:
            nodes[number].register_prehook(self.span.enter)
        self.claimed.update(nodes)
        if nodes:
            nodes[min(nodes)].register_hook(self.span.leave)


def _tensors(value: Any, seen: set[int]) -> Iterator[Any]:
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


class _Span(_stack.Loose):
    """The backward pass of one forward call."""

    def __init__(self, label: Label, outer: tuple[_Span, ...]) -> None:
        self.label = label
        self._outer = outer

    @property
    def path(self) -> tuple[_Span, ...]:
        return (*self._outer, self)

    def enter(self, gradients: object) -> None:
        if not _compilers.compiling():
            _Pass.current().move_to(self.path)

    def leave(self, inputs: object, outputs: object) -> None:
        if not _compilers.compiling() and self in (running := _Pass.current()).open:
            running.move_to(self._outer)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.passes: list[_Pass] = []  # Re-entrant checkpointing runs one inside another.


_thread = _Thread()


class _Pass:
    """One `backward()` on one thread, and the spans that it has open there."""

    def __init__(self, task: int) -> None:
        self.task = task
        self.open: list[_Span] = []
        self.over = False
        torch.autograd.Variable._execution_engine.queue_callback(_Ending(self))

    @staticmethod
    def current() -> _Pass:
        _Pass.sweep()
        task, passes = torch._C._current_graph_task_id(), _thread.passes
        if not passes or passes[-1].task != task:
            passes.append(_Pass(task))
        return passes[-1]

    @staticmethod
    def sweep() -> None:
        passes = _thread.passes
        while passes and passes[-1].over:
            passes.pop().move_to(())

    def move_to(self, path: tuple[_Span, ...]) -> None:
        while tuple(self.open) != path[: len(self.open)]:
            _stack.release(self.open.pop())
        for span in path[len(self.open) :]:
            self.open.append(span)
            router, name, color = span.label
            if (session := router.source.wake()) is not None:
                session.range(f"{name}.backward", color).begin(span)


class _Ending:
    """Autograd calls this when a pass is done. After an error, it only lets go of it.

    If that happens on another thread, the pass's own thread sweeps up at its next one.
    """

    def __init__(self, running: _Pass) -> None:
        self._pass = running

    def __call__(self) -> None:
        self._pass.over = True
        self._pass.sweep()

    __del__ = __call__
