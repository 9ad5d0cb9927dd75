"""Makes a long run's rows from its totals, which have all of the training thread's ranges.

Other threads' rows are scaled up from the sample's. Workers' rows are of what their files have.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

from xprof_tags._base.names import OTHER_TAGS, without_numbers
from xprof_tags.analysis.measure.lines import LineTime
from xprof_tags.analysis.measure.rows import Row
from xprof_tags.analysis.model import Place
from xprof_tags.analysis.model.totals import Path, TagSum

#: With fewer calls in the sample, a tag that the totals lack may be one of a kind.
_MIN_CALLS = 3
#: A row, or at the top whether it is of a worker, and its place.
_Parent = Row | tuple[bool, Place]


class WholeTree:
    def __init__(self, sample_rows: list[Row], scale: float) -> None:
        """The whole run has `scale` times as much as the sample."""
        self._scale, self._row_count = scale, len(sample_rows)
        self._children: dict[_Parent, dict[str, Row]] = defaultdict(dict)
        #: The sample's rows by their parent and their name without its numbers.
        self._families: dict[tuple[_Parent, str], list[Row]] = defaultdict(list)
        self._rare: set[Row] = set()
        self._of_sample: dict[Row | None, Row | None] = {None: None}
        #: For each row that comes from the totals, its paths there.
        self.paths_in_totals: dict[Row, set[Path]] = {}
        #: The parents with more children than the totals tell apart.
        self._crowded: set[_Parent] = set()
        self._shown: set[Row | None] = {None}
        for row in sample_rows:
            own_scale, parent = 1 if row.worker else scale, self._of_sample[row.parent]
            whole = replace(
                row,
                parent=parent,
                count=max(round(row.count * own_scale), 1),
                total_ns=round(row.total_ns * own_scale),
                self_ns=round(row.self_ns * own_scale),
                device_ns=row.device_ns and round(row.device_ns * own_scale),
            )
            key = parent or (row.worker, row.place)
            self._of_sample[row] = self._children[key][row.name] = whole
            self._families[key, without_numbers(row.name)].append(whole)
            if row.count < _MIN_CALLS:
                self._rare.add(whole)

    def _row(self, place: Place, path: Path) -> Row | None:
        """Find or make the row. It is None for a sum of tags that the sample has one by one."""
        parent = self._row(place, path[:-1]) if len(path) > 1 else (False, place)
        if parent is None:
            return None
        name, siblings = path[-1], self._children[parent]
        if name in siblings:
            return siblings[name]
        family = without_numbers(name)
        alike = self._families[parent, family]
        for row in alike:  # The sample's `Batch N` stands for `Batch 7`.
            if re.fullmatch(re.escape(row.name).replace("N", r"(N|[\d.]+)"), name):
                return row
        if name == family and len(alike) == 1 and "N" in alike[0].name:
            return alike[0]
        if name == OTHER_TAGS or (name == family and not self.paths_in_totals.keys() >= {*alike}):
            self._crowded.add(parent)
            return None
        above = parent if isinstance(parent, Row) else None
        row = siblings[name] = Row(
            self._row_count, (*(above.path if above else ()), name), False, place, above
        )
        row.on_training_thread, row.is_phase = True, place is Place.IN_STEPS and above is None
        self._row_count += 1
        return row

    def add(self, place: Place, tags: Iterable[TagSum]) -> None:
        for path, calls, time_ns in tags:
            if (row := self._row(place, path)) is not None:
                if row not in self.paths_in_totals:
                    row.count = row.total_ns = 0
                self.paths_in_totals.setdefault(row, set()).add(path)
                row.count, row.total_ns = row.count + calls, row.total_ns + time_ns

    def add_device_times(self, tags: Iterable[TagSum], steps_ns: int) -> None:
        device_ns: Counter[Row] = Counter()
        for path, _, time_ns in tags:
            if (row := self._row(Place.IN_STEPS, path)) is not None:
                device_ns[row] += time_ns
        for row, time_ns in device_ns.items():
            row.device_ns, row.device_share = time_ns, min(time_ns / max(steps_ns, 1), 1)

    def finish(self, steps_ns: int) -> list[Row]:
        """Return the rows in depth-first order."""
        tops = sorted(key for key in self._children if isinstance(key, tuple))
        rows = [row for top in tops for row in self._below(top, steps_ns, is_estimate=False)]
        self._shown.update(rows)
        return rows

    def _below(self, parent: _Parent, steps_ns: int, *, is_estimate: bool) -> list[Row]:
        rows = []
        for row in self._children[parent].values():
            is_exact = row in self.paths_in_totals
            may_estimate = is_estimate or parent in self._crowded or not self.paths_in_totals
            may_estimate &= row not in self._rare
            below = self._below(row, steps_ns, is_estimate=may_estimate and not is_exact)
            in_children_ns = sum(each.total_ns for each in below if each.parent is row)
            if is_exact or not row.count:
                if not row.count:  # It is still open.
                    row.count, row.total_ns = 1, in_children_ns
                row.self_ns = max(row.total_ns - in_children_ns, 0)
                shares = {Place.IN_STEPS: min(row.total_ns / max(steps_ns, 1), 1)}
                row.share = shares.get(row.place, None if row.place is Place.AROUND_STEPS else 0)
            elif row.on_training_thread and not (row.worker or may_estimate or below):
                continue  # The totals have its time in another row, or it can't be estimated.
            rows += [row, *below]
        return rows

    def scaled(self, entries: list[LineTime]) -> list[LineTime]:
        """Return the sample's lines with their times in the whole run, longest first."""
        scaled = []
        for entry in entries:
            row, scale = self._of_sample[entry.row], self._scale
            if entry.row is not None and row is not None and not entry.worker:
                scale = row.total_ns / max(entry.row.total_ns, 1)
            if row in self._shown:
                scaled.append(replace(entry, row=row, total_ns=entry.total_ns * scale))
        return sorted(scaled, key=lambda each: -each.total_ns)
