"""Plug-ins, failing hooks, `sync` and the doctor."""

import sys
import textwrap
from pathlib import Path

import pytest

from support import JOBS, copy_job, job, nsys_events, rows, run, timeline, under_nsys
from xprof_tags import ConfigError, Profiler, analysis


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """A distribution on the path, with a real entry point. Gives the calls that it has had."""
    copy_job("backends/plugin_source", "my_plugin.py")
    info = Path("my_plugin-1.dist-info")
    info.mkdir()
    (info / "METADATA").write_text("Name: my-plugin\nVersion: 1\n")
    points = "mine = my_plugin:Plugin\nbroken = my_plugin:Missing\nwrong = builtins:dict"
    (info / "entry_points.txt").write_text(f"[xprof_tags.backends]\n{points}\n")
    monkeypatch.syspath_prepend(tmp_path)
    yield __import__("my_plugin").calls
    del sys.modules["my_plugin"]


def test_a_plug_in_loads_through_its_entry_point(plugin, said):
    with Profiler(enabled=True, backend="Mine") as prof, prof.profile_tag(1, "x", "red"):
        assert prof.backend == "mine"
        prof.mark("not offered, which is no failure")
    assert plugin == ["start", ("Iter-1-x", 0xFF0000), "pop", "stop"]
    assert not said()


@pytest.mark.parametrize(
    ("name", "cause"), [("broken", "Missing"), ("wrong", "no subclass"), ("mien", "mine")]
)
def test_a_bad_plug_in_is_a_config_error(plugin, name, cause):
    with pytest.raises(ConfigError, match=cause):
        Profiler(enabled=True, backend=name)


@pytest.mark.nsys
def test_when_a_hook_begins_to_raise_that_event_and_the_next_take_the_fallback(plugin, tmp_path):
    path, done = under_nsys(tmp_path, JOBS / "backends/breaking_hook.py", PYTHONPATH=str(tmp_path))
    assert timeline(nsys_events(path)) == ["<window>", "breaks", "breaks/same"]
    assert (done.stdout + done.stderr).count("the hook broke") == 1


def test_a_failing_sync_is_turned_off(plugin, said):
    with Profiler(enabled=True, backend="mine", sync=True) as prof, prof.range("x"):
        pass
    assert len(said("no device")) == 1
    assert plugin == ["start", ("x", None), "pop", "stop"]


@pytest.mark.mxnet
def test_sync_waits_for_mxnets_engine():
    import mxnet

    matrix = mxnet.nd.ones((1500, 1500))
    for sync in (False, True):
        mxnet.nd.waitall()
        with Profiler(enabled=True, backend="mxnet", sync=sync) as prof:
            with prof.range(f"work, sync={sync}"):
                mxnet.nd.dot(matrix, matrix)
            with prof.range(f"wait, sync={sync}"):
                mxnet.nd.waitall()
    took = {name: tag["total_ns"] for name, tag in rows(analysis.load("xprof_out")).items()}
    assert took["work, sync=False"] < took["wait, sync=False"]
    assert took["work, sync=True"] > took["wait, sync=True"]


@pytest.mark.mxnet
def test_sync_doesnt_swallow_the_error_of_the_users_queued_work():
    import mxnet

    with Profiler(enabled=True, backend="mxnet", sync=True) as prof:
        with pytest.raises(mxnet.base.MXNetError, match="scale"), prof.range("bad"):
            mxnet.nd.random.normal(0, -1, (2, 2))
        with prof.range("after"):
            pass
    assert list(rows(analysis.load("xprof_out"))) == ["bad", "after"]


@pytest.mark.paddle
def test_paddles_static_mode_keeps_its_tags():
    job("backends/paddle_static_mode")
    assert list(rows(analysis.load("xprof_out"))) == ["run"]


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


def test_the_doctor_says_when_nsys_is_missing_or_a_setting_is_bad():
    out = run(sys.executable, "-m", "xprof_tags", "doctor", PATH="", ENABLE_PROFILE="eh").stdout
    assert "nsys: not found" in out
    assert "settings: enabled='eh'" in out


@pytest.mark.nsys
def test_the_doctor_finds_nsys(cli):
    assert "nsys: 20" in cli("doctor")[1]
