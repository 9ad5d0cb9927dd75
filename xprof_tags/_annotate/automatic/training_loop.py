"""Finds which of the program's loops is the training loop, and when it turns.

It is the innermost loop that has an update with its forward and backward passes. But a short loop
is only a part of a turn if the loop around it updates another optimizer, as with a GAN's critic or
a delayed policy. That shows only afterwards, so in doubt a step begins, and is joined to the ones
before it later.
"""

from __future__ import annotations

import time
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from xprof_tags._annotate.automatic.call_sites import Loop, Site
from xprof_tags._annotate.automatic.records import Optimizer

#: A loop that repeats an update more often is a training loop, whatever is updated around it.
_MOST_UPDATES_IN_A_STEP = 16
#: More loops than any call is in. As a count of those that haven't turned, it means all of them.
_ALL_LOOPS = 1_000_000


@dataclass(slots=True)
class _UpdatedStep:
    #: How many loops, from the outermost, didn't turn between the update before and its first.
    same_turns: int
    site: Site
    optimizers: set[Optimizer]
    updates: int = 1


class Correction(NamedTuple):
    """What a step's first update shows about where the step began."""

    #: How many of the steps before it are parts of the same turn.
    joins: int = 0
    #: When its turn began, if what came before that is no part of the loop.
    start_ns: int | None = None


class TrainingLoop:
    """Is told where each call is made. Its attributes describe the latest one."""

    def __init__(self) -> None:
        #: None until an update has been seen in a loop.
        self._loop: Loop | None = None
        self._site: Site | None = None
        #: The loops that began a turn with this call, and those that did with the step's first.
        self._turned: list[Loop] = []
        self._turned_at_step: list[Loop] = []
        self._same_turns_since_update = 0
        #: When each loop around this call began its turn, and the same for the step's first
        #: backward pass.
        self._turn_starts: list[int] = []
        self._turn_starts_at_backward: list[int] | None = None
        self._workers_started_at: int | None = None
        #: The latest forward pass with gradients and the latest backward pass, until an update.
        self._forward: Site | None = None
        self._backward: Site | None = None
        self._recent: deque[_UpdatedStep] = deque(maxlen=_MOST_UPDATES_IN_A_STEP)
        self.is_outside = self.was_just_left = False

    def move_to(self, site: Site) -> None:
        same = 0 if self._site is None else site.count_same_turns(self._site)
        self._site, self._turned = site, site.loops[same:]
        self._same_turns_since_update = min(self._same_turns_since_update, same)
        now, self._workers_started_at = self._workers_started_at or time.perf_counter_ns(), None
        self._turn_starts[same:] = [now] * len(self._turned)
        is_outside = self.excludes(site)
        self.is_outside, self.was_just_left = is_outside, is_outside and not self.is_outside

    def excludes(self, site: Site) -> bool:
        return self._loop is not None and self._loop not in site.loops

    def begins_turn(self) -> bool:
        """Whether this is a turn's first call, and is in no other loop."""
        return self._turned[-1:] == [self._loop]

    def has_turned(self) -> bool:
        return self._loop is None or self._loop in self._turned

    def may_have_turned(self) -> bool:
        """A loop that is new to the step may prove to be the training loop."""
        if self._loop is None or self.is_outside:
            return True
        return any(not loop.is_inner for loop in self._turned)

    def note_new_step(self) -> None:
        self._turned_at_step, self._turn_starts_at_backward = self._turned, None

    def note_new_optimizer(self) -> None:
        """It trains another model, or another stage, so its steps join none of the earlier ones."""
        self._recent.clear()

    def note_starting_workers(self) -> None:
        """That happens just outside the loop, and counts as the start of its first turn."""
        self._workers_started_at = time.perf_counter_ns()

    def note_fetch(self, site: Site) -> None:
        for loop in site.loops:
            loop.fetches = True
        if site.for_loop is not None:
            site.for_loop.is_inner = False

    def note_forward(self, site: Site) -> None:
        self._forward = site

    def note_backward(self, site: Site) -> None:
        self._backward = site
        if self._turn_starts_at_backward is None:
            self._turn_starts_at_backward = self._turn_starts[:]

    def note_further_update(self, site: Site, optimizers: list[Optimizer]) -> None:
        """A step that has had an update has another."""
        has_gradients = self._backward is not None  # ZeRO updates in parts, from one pass.
        loops, _ = self._end_update(site)
        if self._recent:
            step = self._recent[-1]
            step.updates += has_gradients and step.optimizers.issuperset(optimizers)
            step.optimizers.update(optimizers)
            if loops and step.updates > _MOST_UPDATES_IN_A_STEP:
                self._loop, loops[-1].is_inner = loops[-1], False

    def note_first_update(
        self, site: Site, optimizers: list[Optimizer], *, has_batch: bool
    ) -> Correction:
        previous, backward = self._loop, self._backward
        loops, same_turns = self._end_update(site)
        step = _UpdatedStep(same_turns, site, set(optimizers))
        if self.is_outside and backward is not None and previous in backward.loops:
            return Correction()  # It uses up the gradients that were left when the loop ended.
        self._loop, self.is_outside = _innermost(loops), False
        joins = self._join(step, loops, previous, has_batch)
        self._recent.append(step)
        if (loop := self._loop) is None or joins:
            return Correction(joins)
        if loop is previous and loop in self._turned_at_step:  # The step began with a turn.
            _mark_as_inner(self._turned_at_step[self._turned_at_step.index(loop) + 1 :])
            return Correction()
        if loop is previous and has_batch and not loop.fetches:
            return Correction()  # The loop goes over one batch, which was fetched for it.
        starts, depth = self._turn_starts_at_backward or self._turn_starts, loops.index(loop)
        return Correction(start_ns=starts[depth] if depth < len(starts) else None)

    def _end_update(self, site: Site) -> tuple[list[Loop], int]:
        """Return the loops around an update and its passes, and how many loops haven't turned."""
        loops = site.loops
        for other in filter(None, (self._forward, self._backward)):
            loops = [loop for loop in loops if loop in other.loops]
        same_turns, self._same_turns_since_update = self._same_turns_since_update, _ALL_LOOPS
        self._forward = self._backward = None
        return loops, same_turns

    def _join(
        self, step: _UpdatedStep, loops: list[Loop], previous: Loop | None, has_batch: bool
    ) -> int:
        """Join the step to those before it that are in its turn, and return their number."""
        outer = _innermost(loops[: step.same_turns])
        if outer is None or not self._recent:
            return 0
        own, last = self._loop, self._recent[-1]
        is_another_model = bool(step.optimizers) and last.optimizers.isdisjoint(step.optimizers)
        if previous in loops[step.same_turns :]:  # It has turned, so it must be a loop over models.
            is_another_model &= step.site is last.site and not has_batch
        else:  # One loop after another is two stages of training, as with PPO's two networks.
            is_another_model &= outer in (own, previous)
        is_same_turn = own is previous and own is outer
        if not (is_another_model or is_same_turn):
            return 0
        depth, parts = loops.index(outer) + 1, []
        for earlier in reversed(self._recent):
            parts.append(earlier)
            if earlier.same_turns < depth:
                break
        inner = [loop for loop in (own, previous) if loop is not None and loop is not outer]
        updates = 1 + sum(part.updates for part in parts)
        if updates > _MOST_UPDATES_IN_A_STEP or any(loop.is_inner is False for loop in inner):
            for loop in inner:  # Its shorter rounds must be cut in the same way.
                loop.is_inner = False
            return 0
        _mark_as_inner(
            [*inner, *(each for each in self._turned_at_step if each not in loops[:depth])]
        )
        for part in parts:
            self._recent.pop()
            step.optimizers |= part.optimizers
        self._loop, step.same_turns, step.updates = outer, parts[-1].same_turns, updates
        return len(parts)


def _innermost(loops: list[Loop]) -> Loop | None:
    return next((loop for loop in reversed(loops) if not loop.is_inner), None)


def _mark_as_inner(loops: list[Loop]) -> None:
    for loop in loops:
        if loop.is_inner is None:
            loop.is_inner = True
