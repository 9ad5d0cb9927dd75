"""Sorts steps into passes, such as training and evaluation, by the tags that they have.

The steps are first cut into segments, wherever one loop may have ended and another begun. Segments
with the same usual tags then form a pass.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

from xprof_tags.analysis.model import NONE, Ints, Mask, Names, Process, intervals
from xprof_tags.analysis.model.text import quoted
from xprof_tags.analysis.prepare import nesting, selection
from xprof_tags.analysis.prepare.edges import NEVER

#: With more kinds of step than this, the tags don't say what the kinds are, so none are told apart.
MAX_PASSES = 4
#: Only phases with this share of a segment's time can set it apart.
MIN_PHASE_SHARE = 0.05
#: Inside a loop, a phase has to be present and then absent for this many steps in a row.
_MIN_RUN = 3
_MAX_PHASES_FOLLOWED = 8


@dataclass
class _Kind:
    """What is known of some steps. Tags are indexes into the names."""

    step_count: int = 0
    total_ns: int = 0
    #: For each phase, the number of steps that have it, and its time.
    steps_with: Counter[int] = field(default_factory=Counter)
    phase_ns: Counter[int] = field(default_factory=Counter)
    #: The innermost ranges around the steps.
    around: set[int] = field(default_factory=set)

    def absorb(self, other: _Kind) -> None:
        self.step_count += other.step_count
        self.total_ns += other.total_ns
        self.steps_with.update(other.steps_with)
        self.phase_ns.update(other.phase_ns)
        self.around |= other.around

    def usual_phases(self) -> list[int]:
        """Return the phases that most steps have, and that take time, longest first."""
        return [
            name
            for name, phase_ns in self.phase_ns.most_common()
            if 2 * self.steps_with[name] > self.step_count
            and phase_ns >= MIN_PHASE_SHARE * self.total_ns
        ]

    def phases_missing_from(self, other: _Kind) -> list[int]:
        return [name for name in self.usual_phases() if not other.steps_with[name]]

    def differs_from(self, other: _Kind) -> bool:
        # A range that began before the window opened is unknown, and so matches any.
        if self.around and other.around and not self.around & other.around:
            return True
        if not self.steps_with or not other.steps_with:
            return False
        # An occasional tag, such as a checkpoint, is in "most" steps of a segment that has one.
        return any(
            one.step_count > 1 and one.phases_missing_from(another)
            for one, another in ((self, other), (other, self))
        )

    def likeness(self, other: _Kind) -> tuple[bool, float]:
        ours, theirs = set(self.usual_phases()), set(other.usual_phases())
        return bool(self.around & other.around), len(ours & theirs) / max(len(ours | theirs), 1)


def split(processes: list[Process], names: Names) -> list[tuple[str | None, list[Process]]]:
    """Return the name and the processes of each pass. The name is None if all steps are alike."""
    windows: dict[int, list[Process]] = defaultdict(list)
    for process in processes:
        if len(process.steps) and not process.worker:
            windows[process.main_id].append(process)
    sorted_ranks = [_sort_steps(of_rank, len(names)) for of_rank in windows.values()]
    kinds = max((kinds for kinds, _ in sorted_ranks), key=len, default=[])
    if not 1 < len(kinds) <= MAX_PASSES:
        return [(None, processes)]

    # Ranks may have tags of their own, so each rank's kinds go to the passes that are most alike.
    pass_of_step: dict[Process, Ints] = {}
    for own_kinds, kind_of_step in sorted_ranks:
        pass_of_kind = np.array(
            [
                max(range(len(kinds)), key=lambda at: (kind.likeness(kinds[at]), at == position))
                for position, kind in enumerate(own_kinds)
            ]
            if own_kinds is not kinds
            else range(len(kinds))
        )
        pass_of_step |= {key: pass_of_kind[kind] for key, kind in kind_of_step.items()}
    return [
        (_describe(kind, kinds, names), _processes_of_pass(processes, pass_of_step, index))
        for index, kind in enumerate(kinds)
    ]


def _sort_steps(windows: list[Process], name_count: int) -> tuple[list[_Kind], dict[Process, Ints]]:
    """Return a rank's kinds of step, and each step's kind."""
    kinds: list[_Kind] = []
    kind_of_step = {}
    latest = 0
    for process in sorted(windows, key=lambda each: each.steps.start[0]):
        segment_of_step, segments = _find_segments(process, name_count)
        kind_of_segment = []
        for segment in segments:
            order = [latest, *range(len(kinds))] if kinds else []
            alike = (index for index in order if not kinds[index].differs_from(segment))
            latest = next(alike, min(len(kinds), MAX_PASSES))
            if latest == len(kinds):
                kinds.append(_Kind())
            kinds[latest].absorb(segment)
            kind_of_segment.append(latest)
        kind_of_step[process] = np.array(kind_of_segment)[segment_of_step]
    return kinds, kind_of_step


def _find_segments(process: Process, name_count: int) -> tuple[Ints, list[_Kind]]:
    """Return the segment of each step, and what is known of each segment."""
    ranges, steps = process.ranges, process.steps
    step_of_range = process.step_of_ranges()
    is_phase = process.outermost_tags() & (step_of_range >= 0)
    step, name = step_of_range[is_phase], ranges.name[is_phase]
    phase_ns = (ranges.end - ranges.start)[is_phase]
    around = _innermost_name_around(process)

    is_first = np.r_[True, (steps.gap_end[:-1] < steps.start[1:]) | (np.diff(around) != 0)]
    is_first |= process.begins_epoch()
    for longest in np.argsort(-np.bincount(name, phase_ns))[:_MAX_PHASES_FOLLOWED]:
        is_first |= _edges_of_absence(np.bincount(step[name == longest], minlength=len(steps)) > 0)
    segment_of_step = np.cumsum(is_first) - 1

    segment_ns = intervals.sum_by_group(segment_of_step, steps.end - steps.start, 0).tolist()
    segments = [
        _Kind(count, total_ns, around={outer} - {-1})
        for count, total_ns, outer in zip(
            np.bincount(segment_of_step).tolist(),
            segment_ns,
            around[is_first].tolist(),
            strict=True,
        )
    ]
    # Pack the step or the segment and the name into one integer, to find the distinct pairs.
    pair_of_range = segment_of_step[step] * name_count + name
    step, name = np.divmod(np.unique(step * name_count + name, return_counts=True)[0], name_count)
    pairs, counts = np.unique(segment_of_step[step] * name_count + name, return_counts=True)
    totals = np.bincount(np.searchsorted(pairs, pair_of_range), phase_ns)
    for pair, count, total_ns in zip(pairs.tolist(), counts.tolist(), totals.tolist(), strict=True):
        segment, tag = divmod(pair, name_count)
        segments[segment].steps_with[tag], segments[segment].phase_ns[tag] = count, int(total_ns)
    return segment_of_step, segments


def _innermost_name_around(process: Process) -> Ints:
    """For each step, return the name of the innermost range that is around several, or -1."""
    ranges, steps = process.ranges.take(process.around_steps()), process.steps
    first, last = (np.searchsorted(steps.start, edge) for edge in (ranges.start, ranges.end))
    around = np.full(len(steps), -1)
    for index in np.flatnonzero(last - first > 1).tolist():  # Parents come first.
        around[first[index] : last[index]] = ranges.name[index]
    return around


def _edges_of_absence(is_present: Mask) -> Mask:
    """Mark the steps at which a regular phase stops, and those at which it comes back."""
    run_start = np.r_[0, np.flatnonzero(np.diff(is_present)) + 1]
    is_long = np.diff(np.r_[run_start, len(is_present)]) >= _MIN_RUN
    # Unless most of the inner runs are long, the phase comes and goes by chance.
    is_long &= is_long[1:-1].sum() >= 0.8 * (len(is_long) - 2)
    absences = np.flatnonzero(~is_present[run_start[1:]] & is_long[1:] & is_long[:-1]) + 1
    is_edge = np.zeros(len(is_present) + 1, bool)
    is_edge[run_start[absences]] = is_edge[np.r_[run_start, -1][absences + 1]] = True
    return is_edge[:-1]


def _describe(kind: _Kind, kinds: list[_Kind], names: Names) -> str:
    others = [other for other in kinds if other is not kind]
    if own := kind.around.difference(*(other.around for other in others)):
        return f"steps in {quoted(names[min(own)])}"
    missing_from = [kind.phases_missing_from(other) for other in others]
    for name in kind.usual_phases():
        if all(name in missing for missing in missing_from):
            return f"steps with {quoted(names[name])}"
    has = dict.fromkeys(missing[0] for missing in missing_from if missing)
    lacks = dict.fromkeys(
        name
        for other, missing in zip(others, missing_from, strict=True)
        for name in other.phases_missing_from(kind)[: not missing]
    )
    parts = [f"with {quoted(names[name])}" for name in has]
    parts += [f"without {quoted(names[name])}" for name in lacks]
    return f"steps {', '.join(parts)}" if parts else "other steps"


def _processes_of_pass(
    processes: list[Process], pass_of_step: dict[Process, Ints], index: int
) -> list[Process]:
    """Restrict the processes to a pass. What follows a step belongs to that step's pass."""
    parts: dict[Process, Process] = {}
    for process in sorted(processes, key=lambda each: each.worker):
        steps = process.steps
        # A process with no steps goes into the first pass.
        is_wanted = pass_of_step.get(process.main or process, np.zeros(1)) == index
        if not is_wanted.any():
            continue
        part = parts[process] = replace(process, main=process.main and parts[process.main])
        if not is_wanted.all():
            part.steps = part.main.steps if part.main else steps.take(is_wanted)
            edges = np.r_[NONE, steps.lead_start[1:], NEVER]
            start, end = edges[:-1][is_wanted], edges[1:][is_wanted]
            kept = intervals.contain(start, end, process.ranges.start)
            around = process.ranges.take(process.encloses_step)
            first, last = (
                np.searchsorted(part.steps.start, each) for each in (around.start, around.end)
            )
            kept[process.encloses_step] = last > first
            selection.keep(part, kept, start, end)
            nesting.find_parents(part)
    return list(parts.values())
