"""What only a CUDA device can show."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from support import FRAMEWORKS, JOBS, NEEDS_GPU, OTHER_BACKEND, job, rows, under_nsys
from xprof_tags import analysis

pytestmark = pytest.mark.gpu


@pytest.fixture
def framework(backend):
    """The name of a framework that sees a GPU."""
    if backend not in FRAMEWORKS:
        pytest.skip(OTHER_BACKEND)
    if not shutil.which("nvidia-smi") or job("gpu/sees_a_gpu", backend, code=None).returncode:
        pytest.skip(NEEDS_GPU)
    return backend


@pytest.mark.nsys
def test_the_cuda_profiler_really_starts_and_stops(framework, tmp_path):
    program, kernels = JOBS / "gpu/kernels_in_window.py", []
    for name, stop in (("two", 4), ("one", 3)):
        (tmp_path / name).mkdir()
        flags = ["-t", "cuda,nvtx", "--capture-range=cudaProfilerApi", "--capture-range-end=stop"]
        path, _ = under_nsys(tmp_path / name, program, framework, stop, flags=flags)
        with closing(sqlite3.connect(path)) as db:
            kernels += db.execute("SELECT count(*) FROM CUPTI_ACTIVITY_KIND_KERNEL").fetchone()
    assert kernels[0] == 2 * kernels[1] > 0


def test_sync_gives_true_times(framework):
    true_ns = int(job("gpu/sync_times", framework).stdout.split()[-1])
    tags = rows(analysis.load("xprof_out"))
    assert tags["sync=False"]["total_ns"] < true_ns / 2 < tags["sync=True"]["total_ns"]
