"""What only a CUDA device can show, whether a real one or the simulated one."""

import json
import sqlite3
from contextlib import closing

import pytest

from support import JOBS, rows, under_nsys
from xprof_tags import analysis


@pytest.mark.nsys
def test_the_cuda_profiler_really_starts_and_stops(gpu, tmp_path):
    gpu.require_real()
    program, kernels = JOBS / "gpu/kernels_in_window.py", []
    for name, stop in (("two", 4), ("one", 3)):
        (tmp_path / name).mkdir()
        flags = ["-t", "cuda,nvtx", "--capture-range=cudaProfilerApi", "--capture-range-end=stop"]
        path, _ = under_nsys(tmp_path / name, program, stop, flags=flags, **gpu.env)
        with closing(sqlite3.connect(path)) as db:
            kernels += db.execute("SELECT count(*) FROM CUPTI_ACTIVITY_KIND_KERNEL").fetchone()
    assert kernels[0] == 2 * kernels[1] > 0


def test_a_window_starts_the_cuda_profiler_once_and_then_stops_it_once(gpu):
    gpu.require_simulated()
    calls = json.loads(gpu.job("gpu/profiler_calls").stdout)
    assert calls == [[0, 0]] * 2 + [[1, 0]] * 2 + [[1, 1]] * 3


def test_sync_gives_true_times(gpu):
    ms = 600
    gpu.job("gpu/sync_times", ms)
    tags = {name: tag["total_ns"] / 1e6 for name, tag in rows(analysis.load("xprof_out")).items()}
    assert tags["work, sync=True"] >= (ms if gpu.is_simulated else 0.8 * ms)
    assert tags["work, sync=False"] < tags["work, sync=True"] * 0.75
    assert tags["nothing, sync=True"] < tags["work, sync=True"] * 0.75


def test_the_simulated_gpu_follows_cudas_rules(gpu):
    gpu.require("torch")
    gpu.require_simulated()
    passed = gpu.job("gpu/simulator_checks").stdout.split()
    assert passed[-1] == "streams"
