"""`xprof-tags doctor`."""

import signal
import subprocess
import sys
import textwrap

import pytest

from support import copy_job, run
from xprof_tags import Profiler


def test_the_doctor_knows_which_hooks_are_live(backend):
    out = run(sys.executable, "-m", "xprof_tags", "doctor").stdout
    first_hook = out.split(f"\n{backend}: ")[1].splitlines()[1]
    if backend == "nvtx":
        assert first_hook == "  nvtx package: live"
    elif Profiler(enabled=True, backend=backend)._window.backend.preview().backend.has_hooks():
        assert first_hook == "  range: live"
    else:
        assert first_hook.startswith("  range: not live (")


@pytest.mark.slow
def test_a_framework_that_crashes_on_import_doesnt_take_the_doctor_down(tmp_path, plugin):
    copy_job("doctor/crash_on_import", "paddle.py")
    copy_job("doctor/raise_on_import", "mxnet.py")
    out = run(sys.executable, "-m", "xprof_tags", "doctor", PYTHONPATH=str(tmp_path)).stdout
    assert "paddle: crashed on import (Segmentation fault)" in out
    assert "mxnet: installed, but won't import (OSError: libcudart.so.11.0: no such file)" in out
    assert (
        textwrap.dedent("""
        mine: a plug-in
          range: live
          start/end range: not offered""")
        in out
    )


def test_a_crash_is_named_when_sigchld_is_ignored():
    copy_job("doctor/crash_on_import", "paddle.py")
    done = subprocess.run(
        [sys.executable, "-m", "xprof_tags", "doctor"],
        preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN),
        capture_output=True,
        text=True,
    )
    assert "paddle: crashed on import (Segmentation fault)" in done.stdout


def test_the_doctor_says_when_nsys_is_missing_or_a_setting_is_bad():
    out = run(sys.executable, "-m", "xprof_tags", "doctor", PATH="", ENABLE_PROFILE="eh").stdout
    assert "nsys: not found" in out
    assert "settings: enabled='eh'" in out


@pytest.mark.nsys
def test_the_doctor_finds_nsys(cli):
    assert "nsys: 20" in cli("doctor")[1]
