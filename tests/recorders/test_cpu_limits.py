"""A cgroup's quota is found in both layouts, also from inside a container."""

from pathlib import Path

import pytest

from xprof_tags.recorders import cpu_limits

STAT = "usage_usec 5\nnr_periods 10\nnr_throttled 4\n"
V1 = {"cpu.cfs_quota_us": "50000", "cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "groups", "cores"),
    [
        ("0::/a/b", {"a": {"cpu.max": "50000 100000"}, "a/b": {"cpu.max": "max 100000"}}, 0.5),
        ("0::/a/b", {"a": {"cpu.max": "90000 100000"}, "a/b": {"cpu.max": "20000 100000"}}, 0.2),
        ("3:cpuset:/x\n2:cpu,cpuacct:/docker/1", {"cpu,cpuacct": V1}, 0.5),
        ("1:cpu:/", {"cpu": {**V1, "cpu.cfs_quota_us": "-1"}}, None),
        ("nonsense", {}, None),
    ],
)
def test_the_tightest_quota(membership, groups, cores):
    Path("membership").write_text(membership)
    for group, files in groups.items():
        Path("root", group).mkdir(parents=True, exist_ok=True)
        for name, text in {**files, "cpu.stat": STAT}.items():
            Path("root", group, name).write_text(text)
    quota = cpu_limits.read_quota("membership", "root")
    assert quota == (cores and (cores, 10, 4))
    assert cores is None or cpu_limits.usable_cores(quota) == cores
