"""Whatever befalls the recording, the training's result and exit code stand."""

import os
import signal
from pathlib import Path

import pytest

from support import counts, python
from xprof_tags import analysis

JOB = """
    import os, resource, shutil, signal, sys, xprof_tags
    prof = xprof_tags.Profiler(enabled=True, record="trace,cprofile", stop_step=5)
    total = 0
    {before}
    for step, item in prof.steps(range(8)):
        with prof.range("work"):
            total += item
            if step == 3:
                {during}
    print(total)
    sys.exit(3)
"""


def train(before="", during="pass", code=3):
    return python(JOB.format(before=before, during=during), code=code, PYTHONWARNINGS="error")


def test_a_read_only_folder():
    Path("xprof_out").mkdir(0o555)
    # Root may write anywhere, so it takes another's rights, once it has read what it needs.
    imports = "from xprof_tags.recorders import cprofile, trace; cprofile.new_profile()"
    done = train(f"{imports}; import ctypes; os.seteuid(65534)" if os.geteuid() == 0 else "")
    assert (done.stdout, done.stderr.count("Permission denied")) == ("28\n", 2)


def test_a_disk_that_fills_up():
    done = train(during="resource.setrlimit(resource.RLIMIT_FSIZE, (1, 1))")
    assert (done.stdout, done.stderr.count("File too large")) == ("28\n", 2)
    assert counts(analysis.load("xprof_out")) == {"data": 3, "work": 3}


def test_a_folder_that_is_deleted():
    done = train(during="shutil.rmtree('xprof_out')")
    assert (done.stdout, done.stderr.count("moved or deleted")) == ("28\n", 1)
    assert analysis.load("xprof_out")["functions"]


def test_a_fork_inside_an_open_range():
    done = train(during="os.wait() if os.fork() else None")
    assert (done.stdout, done.stderr) == ("28\n28\n", "")
    report = analysis.load("xprof_out")
    assert report["warnings"] == []
    # The child goes on with the loop, and so records its step 4 as a rank would.
    assert counts(report, worker=False)["work"] in (5, 6)


@pytest.mark.parametrize("handled", [False, True])
def test_sigterm(handled):
    before = "signal.signal(signal.SIGTERM, lambda *_: sys.exit(9))" * handled
    train(before, "os.kill(os.getpid(), signal.SIGTERM)", 9 if handled else -signal.SIGTERM)
    assert counts(analysis.load("xprof_out"))["work"] == 3 + handled
