"""What only a CUDA device can show."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from support import python, rows, script, under_nsys
from xprof_tags import analysis

pytestmark = pytest.mark.gpu

#: For each framework: whether it sees a GPU, and `work()`, which queues a large product there.
WORK = {
    "torch": (
        "torch.cuda.is_available()",
        "a = torch.ones(8192, 8192, device='cuda'); work = lambda: a @ a\n"
        "wait = torch.cuda.synchronize",
    ),
    "paddle": (
        "paddle.device.cuda.device_count()",
        "a = paddle.ones([8192, 8192]); work = lambda: a @ a; wait = paddle.device.synchronize",
    ),
    "mxnet": (
        "mxnet.context.num_gpus()",
        "a = mxnet.nd.ones((8192, 8192), mxnet.gpu()); work = lambda: mxnet.nd.dot(a, a)\n"
        "wait = mxnet.nd.waitall",
    ),
}


@pytest.fixture
def preamble(backend):
    if backend not in WORK or not shutil.which("nvidia-smi"):
        pytest.skip("needs a GPU and a CUDA build of a framework")
    has_gpu, work = WORK[backend]
    if python(f"import {backend}; exit(not {has_gpu})", code=None).returncode:
        pytest.skip(f"{backend} sees no GPU")
    return f"import time, xprof_tags, {backend}\n{work}\nwork(); wait()\n"


@pytest.mark.nsys
def test_the_cuda_profiler_really_starts_and_stops(preamble, tmp_path):
    loop = """
prof = xprof_tags.Profiler(start_step=2, stop_step=4)
for step in range(6):
    prof.profile_setup(step)
    work(); wait()
"""
    kernels = []
    for name, stop in (("two", 4), ("one", 3)):
        (tmp_path / name).mkdir()
        job = script(preamble + loop.replace("stop_step=4", f"stop_step={stop}"))
        flags = ["-t", "cuda,nvtx", "--capture-range=cudaProfilerApi", "--capture-range-end=stop"]
        path, _ = under_nsys(tmp_path / name, job, flags=flags)
        with closing(sqlite3.connect(path)) as db:
            kernels += db.execute("SELECT count(*) FROM CUPTI_ACTIVITY_KIND_KERNEL").fetchone()
    assert kernels[0] == 2 * kernels[1] > 0


def test_sync_gives_true_times(preamble):
    job = """
began = time.perf_counter_ns(); work(); wait(); print(time.perf_counter_ns() - began)
for sync in (False, True):
    with xprof_tags.Profiler(enabled=True, sync=sync) as prof:
        prof.start()
        with prof.range(f"sync={sync}"):
            work()
    wait()
"""
    true_ns = int(python(preamble + job).stdout.split()[-1])
    tags = rows(analysis.load("xprof_out"))
    assert tags["sync=False"]["total_ns"] < true_ns / 2 < tags["sync=True"]["total_ns"]
