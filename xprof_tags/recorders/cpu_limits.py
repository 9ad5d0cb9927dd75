"""How many cores this process may use, and how often its cgroup has throttled it. Linux only."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple


class Quota(NamedTuple):
    """A cgroup's limit. It is shared by all the processes in the group."""

    cores: float
    #: How many of the scheduler's periods have passed, and in how many the quota ran out.
    periods: int
    throttled_periods: int


def usable_cores(quota: Quota | None) -> float:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(allowed or 1, quota.cores) if quota else allowed or 1


def read_quota(membership: str = "/proc/self/cgroup", root: str = "/sys/fs/cgroup") -> Quota | None:
    """The tightest limit of this process's group and those above it, in cgroup v1 or v2."""
    quotas = []
    for folder, files in _groups(membership, root):
        with suppress(OSError, ValueError, KeyError):  # In v2, "max" stands for no limit.
            limit, period = (int(word) for name in files for word in _words(folder, name))
            counts = iter(_words(folder, "cpu.stat"))
            count = dict(zip(counts, map(int, counts), strict=False))
            if limit > 0:
                quotas.append(Quota(limit / period, count["nr_periods"], count["nr_throttled"]))
    return min(quotas, default=None)


def _groups(membership: str, root: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yield each folder, and its files with the limit. A container sees its own as the root."""
    with suppress(OSError, ValueError), open(membership) as lines:
        for line in lines:
            _, controllers, path = line.strip().split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            parts = path.strip("/").split("/")
            for depth in range(len(parts) + 1):
                yield os.path.join(root, controllers, *parts[:depth]), files


def _words(folder: str, name: str) -> list[str]:
    with open(os.path.join(folder, name)) as file:
        return file.read().split()
