"""Sorts the training thread's ranges into steps while the job runs, as the report does later.

The totals of a long run and the figures of `on_metrics` come from these steps.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from xprof_tags._base import names
from xprof_tags._base.names import Tag
from xprof_tags.recorders.call_paths import OPEN, Call, Path, Paths, Range, Tags, family_of
from xprof_tags.recorders.thinning import Span
from xprof_tags.recorders.trace_lines import VALUES_PER_RANGE

#: So many ranges may wait for their step's end, and so many steps for their device times.
_MOST_WAITING_RANGES, _MOST_WAITING_STEPS = 10_000, 1000
#: A last step has run on if its untagged end is longer than usual by this much.
_MIN_OVERRUN_SHARE, _MIN_OVERRUN_NS = 0.25, 1_000_000


@dataclass(slots=True)
class Step:
    number: int
    start: int
    total_ns: int = 0
    tags: Tags = field(default_factory=Tags)
    #: What `count` has added, by unit, and the samples in the loader's batches.
    work: dict[str, float] = field(default_factory=dict)
    batch_samples: float = 0
    #: The values of the library's marks, by name.
    marks: dict[str, int] = field(default_factory=dict)
    #: How long the library made it wait for the device, and so for the work of earlier steps.
    device_wait_ns: int = 0
    #: How long its thread waited for a CPU.
    run_queue_ns: int = 0


class Listener:
    def add_step(self, step: Step) -> None:
        """A step has ended. Its times are the host's."""

    def add_device_step(self, step: Step) -> None:
        """The same step comes again later, with the device's times, if it was timed in full."""

    def add_outside(self, tags: Tags, untagged_ns: int) -> None:
        """These came after the last step, or before the first."""

    def add_around(self, path: Path, time_ns: int) -> None:
        """A range around whole steps, such as an epoch, has ended."""


class StepSorter:
    """It does nothing until it is given a thread to follow."""

    def __init__(
        self, listeners: list[Listener], open_ranges: Callable[[int], list[tuple[Tag, int]]]
    ) -> None:
        """`open_ranges` gives the tag and the start of each range that is open on a thread."""
        self._listeners, self._open_ranges, self._thread_id = listeners, open_ranges, 0
        self._paths = Paths()
        self._ranges: list[Range] = []
        #: Names without their numbers.
        self._around: set[str] = set()
        self._never_popped: set[str] = set()
        #: The running step. A long one gets its tags in parts, and has them up to that time.
        self.step: Step | None = None
        self._has_tags_until = 0
        #: The last step, its time after its last tag, and the tagged time since its end.
        self._previous: Step | None = None
        self._previous_tail_ns = self._tagged_since_ns = 0
        self._usual_paths: set[Path] = set()
        self._waiting: deque[tuple[Step, list[list[Call]]]] = deque(maxlen=_MOST_WAITING_STEPS)
        self._device_ns: dict[int, int] = {}

    def follow(self, thread_id: int) -> None:
        self._thread_id = thread_id

    def add_ranges(self, values: list[Any]) -> None:
        """`values` are from the recorder's flat buffer."""
        ranges, own_thread = self._ranges, self._thread_id
        if not own_thread:
            return
        for index in range(0, len(values), VALUES_PER_RANGE):
            tag, _, thread_id, start, end = values[index : index + VALUES_PER_RANGE]
            if thread_id == own_thread:
                ranges.append((start, -end, False, tag.name))
        if len(ranges) > _MOST_WAITING_RANGES:
            self._add_to_long_step()
            self.catch_up()

    def add_overlapping(self, tag: Tag, thread_id: int, start: int, end: int) -> None:
        if thread_id == self._thread_id:
            self._ranges.append((start, -end, True, tag.name))

    def catch_up(self, *, all_have_ended: bool = False) -> None:
        """Between steps, pass on the ranges that have ended."""
        if all_have_ended:
            self._open_ranges = lambda thread_id: []
        if self.step is None and self._ranges:
            self._pass_on_outside(self._take_trees(), OPEN)

    def _add_to_long_step(self) -> None:
        if (step := self.step) is not None:
            now = -min(negated_end for _, negated_end, _, _ in self._ranges)
            trees = self._in_step(self._take_trees(), step.start)
            step.tags.add(Tags.of(trees, max(step.start, self._has_tags_until), now))
            self._has_tags_until = now

    def begin_step(self, step: Step) -> None:
        self.step = step

    def end_step(self, end: int, *, is_last: bool, times_device: bool) -> None:
        if (step := self.step) is None:
            return
        self.step, marks = None, step.marks
        is_empty = is_last and not step.tags.sums and all(r[0] < step.start for r in self._ranges)
        if names.EMPTY_FETCH in marks or (is_empty and self._usual_paths):
            self._ranges = [each for each in self._ranges if each[0] < step.start]
            return
        recorded_start, recorded_ns, is_long = step.start, end - step.start, bool(step.tags.sums)
        trees = self._take_trees(ending=(step.start, end))
        if names.LATE_START in marks:
            self._correct_start(step, end - marks[names.LATE_START])
        trees, later = self._in_step(trees, step.start), []
        if is_last or names.LOOP_ENDS in marks:
            end = self._true_end(step, trees, end)
            later = [tree for tree in trees if tree[0][0] >= end]
            del trees[len(trees) - len(later) :]
        tags = Tags.of(trees, max(step.start, self._has_tags_until), end)
        if step.tags.sums:
            tags.add(step.tags)
        step.tags, step.total_ns = tags, end - step.start
        self._pass_on(step, trees)
        if later:
            self._pass_on_outside(later, OPEN)
        if times_device and not is_long and step.total_ns >= 0.99 * recorded_ns:
            self._waiting.append((replace(step, start=recorded_start), trees))

    def _pass_on(self, step: Step, trees: list[list[Call]]) -> None:
        gap_ns = step.start - self._previous_end() if self._previous else 0
        for listener in self._listeners:
            listener.add_outside(_NO_TAGS, max(gap_ns - self._tagged_since_ns, 0))
            listener.add_step(step)
        end = step.start + step.total_ns
        self._previous_tail_ns = max(end - trees[-1][0][1], 0) if trees else step.total_ns
        self._previous, self._tagged_since_ns = step, 0
        self._usual_paths.update(step.tags.sums)

    def _previous_end(self) -> int:
        return self._previous.start + self._previous.total_ns if self._previous else 0

    def _take_trees(self, ending: Span | None = None) -> list[list[Call]]:
        """Nest the waiting ranges. `ending` has the times of a step that ends now."""
        ranges, self._ranges = self._ranges, []
        previous_end = self._previous_end()
        if ranges and min(ranges)[0] < previous_end:
            earlier = [each for each in ranges if each[0] < previous_end]
            ranges = [each for each in ranges if each[0] >= previous_end]
            ranges += self._pass_on_around(earlier)
        if open_ranges := self._open_ranges(self._thread_id):
            ranges += self._open_parents(open_ranges, ending)
        return self._paths.nest(ranges)

    def _pass_on_around(self, earlier: list[Range]) -> list[Range]:
        """Of ranges that began before the last step's end, pass on those around whole steps.

        Returns the others.
        """
        others = []
        for each in earlier:
            start, negated_end, _, name = each
            if (family := family_of(name)) in self._never_popped:
                continue
            if family not in self._around and self._previous and start >= self._previous.start:
                others.append(each)
                continue
            for listener in self._listeners:
                listener.add_around(self._paths.of((), family), -negated_end - start)
        return others

    def _open_parents(
        self, open_ranges: list[tuple[Tag, int]], ending: Span | None
    ) -> Iterator[Range]:
        step_start = ending[0] if ending else self._previous.start if self._previous else 0
        earlier: dict[str, int] = {}
        for tag, start in open_ranges:
            family = family_of(tag.name)
            if start < step_start:
                earlier[family] = start
            elif ending and (family in earlier or family in self._never_popped):
                # It is pushed in each step and never popped, so it ends with its step.
                if family not in self._never_popped and earlier[family] < self._previous_end():
                    yield earlier[family], -self._previous_end(), False, tag.name
                self._never_popped.add(family)
                yield start, -ending[1], False, tag.name
            elif family not in self._around:
                yield start, -OPEN, False, tag.name
        self._around.update(earlier)

    def _in_step(self, trees: list[list[Call]], start: int) -> list[list[Call]]:
        """Pass on the ranges that have their middle before a step, and return the others."""
        if not trees or trees[0][0][0] >= start:
            return trees
        inside: list[list[Call]] = []
        outside: list[list[Call]] = []
        for tree in trees:
            began, ended, _ = tree[0]
            is_between = self._previous_end() <= (began + ended) // 2 < start
            (outside if is_between else inside).append(tree)
        self._pass_on_outside(outside, start)
        return inside

    def _pass_on_outside(self, trees: list[list[Call]], until: int) -> None:
        self._add_outside(Tags.of(trees, self._previous_end(), until))

    def _add_outside(self, tags: Tags) -> None:
        self._tagged_since_ns += tags.tagged_ns
        for listener in self._listeners:
            listener.add_outside(tags, 0)

    def _correct_start(self, step: Step, true_start: int) -> None:
        if step.tags.sums and 2 * true_start > step.start + self._has_tags_until:
            self._add_outside(step.tags)
            step.tags = Tags()
        step.start = max(step.start, true_start)

    def _true_end(self, step: Step, trees: list[list[Call]], end: int) -> int:
        """The last step of a loop runs on until the next begins. It ends as the others did."""
        if self._previous is None:
            return end
        # A tag that the other steps lack, such as a checkpoint's, comes after a loop.
        is_any_work = names.LOOP_ENDS not in step.marks
        work = (tree[0][1] for tree in trees if is_any_work or tree[0][2] in self._usual_paths)
        work_end = min(max(step.start, self._has_tags_until, *work), end)
        slack_ns = max(_MIN_OVERRUN_SHARE * self._previous.total_ns, _MIN_OVERRUN_NS)
        if end - work_end <= self._previous_tail_ns + slack_ns:
            return end
        later = (tree[0][0] for tree in trees if tree[0][0] >= work_end)
        return min(work_end + self._previous_tail_ns, end, *later)

    def add_device_time(self, start: int, values: Mapping[str, int], *, of_step: bool) -> None:
        """A stream keeps its order, so a step's time comes after those of its ranges."""
        if not self._thread_id or (device_ns := values.get("device_ns")) is None:
            return
        if not of_step:
            if len(self._device_ns) > 10 * _MOST_WAITING_RANGES:  # They are of ranges in no step.
                self._device_ns.clear()
            self._device_ns[start] = device_ns
            return
        while self._waiting and self._waiting[0][0].start <= start:
            step, trees = self._waiting.popleft()
            if step.start == start and (tags := self._on_device(trees)) is not None:
                step.tags, step.total_ns = tags, device_ns
                step.run_queue_ns = step.device_wait_ns = 0
                for listener in self._listeners:
                    listener.add_device_step(step)

    def _on_device(self, trees: list[list[Call]]) -> Tags | None:
        """None if one of the phases wasn't timed."""
        tags = Tags()
        for start, end, path in (call for tree in trees for call in tree):
            if (device_ns := self._device_ns.pop(start, None)) is not None:
                tags.add_call(path, device_ns)
                tags.tagged_ns += device_ns * (len(path) == 1)
            elif len(path) == 1 and end < OPEN:
                return None
        return tags


_NO_TAGS = Tags()
