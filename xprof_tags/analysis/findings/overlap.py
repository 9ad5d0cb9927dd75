"""Makes one cause give one finding, by noting which time the findings so far have explained."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from xprof_tags.analysis.findings.base import Cost, Problem
from xprof_tags.analysis.measure import Rank
from xprof_tags.analysis.model import Ints

#: A problem is a symptom if earlier ones have this much of its time.
_MIN_EXPLAINED = 0.6


class Explained:
    def __init__(self) -> None:
        self._costs: dict[Rank, list[Cost]] = defaultdict(list)
        #: What any rank loses in a step beyond its usual, by the steps' numbers. The ranks that
        #: have the same steps wait for that.
        self._of_all_ranks: dict[bytes, Ints] = {}

    def add(self, problems: list[tuple[Problem, Rank]]) -> None:
        for problem, rank in problems:
            if problem.cost is not None:
                self._costs[rank].append(problem.cost)
                key = rank.times.numbers.tobytes()
                unusual_ns = problem.cost.step_ns - int(np.median(problem.cost.step_ns))
                self._of_all_ranks[key] = np.maximum(self._of_all_ranks.get(key, 0), unusual_ns)

    def covers(self, problem: Problem, rank: Rank) -> bool:
        if (cost := problem.cost) is None:
            return False
        own = (
            other.step_ns
            for other in self._costs[rank]
            if cost.phases is None or (other.phases and other.phases & cost.phases)
        )
        explained_ns = sum(own, np.zeros_like(cost.step_ns))
        if cost.may_wait_for_ranks:
            theirs = self._of_all_ranks.get(rank.times.numbers.tobytes(), 0)
            explained_ns = np.maximum(explained_ns, theirs)
        steady = rank.times.steady
        shared_ns = np.minimum(explained_ns, cost.step_ns)[steady].sum()
        return bool(shared_ns > 0 and shared_ns >= _MIN_EXPLAINED * cost.step_ns[steady].sum())
