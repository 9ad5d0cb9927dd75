"""Finds a rank's slowest steps, and says where each lost its time."""

from __future__ import annotations

from collections import Counter
from functools import cache

import numpy as np

from xprof_tags.analysis.measure.lines import MIN_LINE_SAMPLES
from xprof_tags.analysis.measure.report import Rank, SlowStep
from xprof_tags.analysis.measure.rows import Row
from xprof_tags.analysis.measure.series import StepSeries
from xprof_tags.analysis.model import CodeLine, tag_names

MOST_SLOWEST = 10
#: A tag, a line or a cause is named if it has this part of a step's extra time.
_MIN_PART = 0.5


def find(rank: Rank) -> list[SlowStep]:
    return Explainer(rank, rank.times, rank).slowest() if rank.has_steps else []


class Explainer:
    """Compares a rank's steps on one clock with the usual step of `usual`, which may be itself."""

    def __init__(self, rank: Rank, times: StepSeries, usual: Rank) -> None:
        self._rank, self._times, self._usual = rank, times, usual
        self._usual_times = usual.host if times.clock == "host" else usual.times
        self._step_of_entry = np.flatnonzero(times.covered)
        self._times_of = cache(times.of)
        self._usual_ns = cache(self._find_usual_ns)

    def slowest(self) -> list[SlowStep]:
        order = np.argsort(-self._times.step_ns, kind="stable")[:MOST_SLOWEST]
        return [self.explain(index) for index in order.tolist()]

    def explain(self, index: int) -> SlowStep:
        times, step = self._times, int(self._step_of_entry[index])
        total_ns, start = int(times.step_ns[index]), int(self._rank.step_starts[step])
        found = SlowStep(int(times.numbers[index]), times.name(index), total_ns, start)
        if not self._usual_times.has_steps:
            return found
        if (extra_ns := total_ns - self._usual_times.median_ns) < 0.2 * total_ns:
            return found
        least_ns = _MIN_PART * extra_ns
        row = self._deepest_that_grew(index, least_ns)
        usual_untagged_ns = np.median(self._usual_times.untagged_ns)
        if row is not None or times.untagged_ns[index] - usual_untagged_ns >= least_ns:
            found = found._replace(path=row.path if row else ())
        lost_ns = {
            "recompile": self._rank.recompiles.step_ns[step],
            "garbage collection": self._rank.collections.step_ns[step],
            "warm-up": extra_ns * (index < times.warm_up),
            "waiting for a CPU": times.waited_ns[index] - np.median(self._usual_times.waited_ns),
        }
        if cause := next((cause for cause, ns in lost_ns.items() if ns >= least_ns), None):
            return found._replace(cause=cause)
        return found._replace(
            line=self._line(step, row, least_ns) if found.path is not None else None
        )

    def _deepest_that_grew(self, index: int, least_ns: float) -> Row | None:
        deepest = None
        for row in self._rank.rows:  # Parents come first.
            is_next = row.is_phase if deepest is None else row.parent is deepest
            is_large = max(row.total_ns, row.device_ns or 0) >= least_ns
            if (
                is_next
                and is_large
                and self._times_of(row)[index] - self._usual_ns(row) >= least_ns
            ):
                deepest = row
        return deepest

    def _find_usual_ns(self, row: Row) -> float:
        usual = self._usual.row_at(row.path, row.place)
        return 0 if usual is None else float(np.median(self._usual_times.of(usual)))

    def _line(self, step: int, row: Row | None, least_ns: float) -> CodeLine | None:
        """The line that ran for most of the extra time. A loader's worker comes before its wait."""
        lines = self._rank.lines
        own = [each for each in lines.of(row) if not each.waits_for_device]
        in_loader = row is not None and any(map(tag_names.is_loader, row.path))
        for entries in (lines.of_workers() if in_loader else [], own):
            line_ns: Counter[CodeLine] = Counter()
            for entry in entries:
                if (weights := entry.weights[entry.steps == step]).size >= MIN_LINE_SAMPLES:
                    line_ns[entry.line] += int(weights.sum())
            for line, time_ns in line_ns.most_common(1):
                if time_ns >= least_ns:
                    return line
        return None
