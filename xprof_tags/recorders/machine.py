"""Notes how fast and how busy the machine was, so that `diff` doesn't blame that on a tag."""

from __future__ import annotations

import time
from collections import deque

_SAMPLE_EVERY_NS = 10_000_000  # A sample takes about 10 microseconds.


def _preemptions() -> int:
    try:
        import resource
    except ImportError:  # on Windows
        return 0
    return resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw


class MachineGauge:
    """Measures the machine over one window."""

    def __init__(self) -> None:
        self._began = time.perf_counter_ns(), time.process_time_ns(), _preemptions()
        self._samples: deque[int] = deque(maxlen=1000)
        self._next_sample_at = 0

    def sample(self) -> None:
        """Between steps, time a piece of work that is always the same."""
        if time.perf_counter_ns() >= self._next_sample_at:
            for _ in range(2):  # The first run only warms the caches.
                began = time.perf_counter_ns()
                sum(range(300))
            self._samples.append(time.perf_counter_ns() - began)
            self._next_sample_at = began + _SAMPLE_EVERY_NS

    def figures(self) -> dict[str, float] | None:
        """The values for the trace, or None if no step has ended."""
        if not self._samples:
            return None
        wall, cpu, preemptions = self._began
        wall = max(time.perf_counter_ns() - wall, 1)
        return {
            "probe_ns": sorted(self._samples)[len(self._samples) // 2],
            "cores_used": round((time.process_time_ns() - cpu) / wall, 3),
            "preemptions_per_s": round((_preemptions() - preemptions) * 1e9 / wall, 1),
        }
