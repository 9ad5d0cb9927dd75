"""Plug-ins, failing hooks and `sync`."""

import importlib
import json
import sys
from pathlib import Path

import pytest

from support import JOBS, copy_job, job, nsys_events, rows, timeline, trace_events, under_nsys
from xprof_tags import ConfigError, Profiler, analysis


def test_a_plug_in_loads_through_its_entry_point(plugin, said):
    with Profiler(enabled=True, backend="Mine") as prof, prof.profile_tag(1, "x", "red"):
        assert prof.backend == "mine"
        prof.mark("not offered, which is no failure")
    assert plugin == ["start", ("Iter-1-x", 0xFF0000), "pop", "stop"]
    assert not said()


@pytest.mark.parametrize(
    ("name", "cause"), [("broken", "Missing"), ("wrong", "not a subclass"), ("mien", "mine")]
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


@pytest.fixture
def toy_plugin(tmp_path, monkeypatch):
    copy_job("backends/full_plugin_source", "toy_plugin.py")
    Path("toy.py").touch()
    Path("toy_plugin-1.dist-info").mkdir()
    Path("toy_plugin-1.dist-info/METADATA").write_text("Name: toy-plugin\nVersion: 1\n")
    points = "[xprof_tags.backends]\ntoy = toy_plugin:ToyBackend\n"
    Path("toy_plugin-1.dist-info/entry_points.txt").write_text(points)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("toy_plugin")
    del sys.modules["toy_plugin"]


@pytest.mark.parametrize("module", ["toy", "toy_plugin"])
def test_auto_picks_a_plug_in_once_it_or_its_framework_is_imported(toy_plugin, module, tmp_path):
    done = job("backends/auto_with_plugin", module, PYTHONPATH=str(tmp_path))
    assert done.stdout.split() == ["nvtx", "False", "toy"]
    assert analysis.load("xprof_out")["ranks"][0]["backend"] == "toy"


def test_a_plug_in_may_have_layers_and_a_profiler(toy_plugin, said):
    model = toy_plugin.Layer(head=toy_plugin.Layer())
    prof = Profiler(enabled=True, backend="toy", record="trace,framework")
    with prof, prof.annotate_layers(model):
        assert type(model.children["head"]) is toy_plugin.Layer
        model()
    assert timeline(trace_events()) == ["<window>", "Layer", "Layer/head"]
    (file,) = Path("xprof_out").glob("*.toy.json")
    assert {"Layer", "head"} < {e["name"] for e in json.loads(file.read_text())["traceEvents"]}
    assert not said()
