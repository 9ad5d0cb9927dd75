"""Other profilers start and stop safely, whichever thread or process moves the window."""

import json
import sys
from pathlib import Path

import pytest

from support import OLD_TORCH, counts, is_old_torch, job, rows
from xprof_tags import Profiler, analysis


@pytest.mark.parametrize(
    "case",
    [
        "prefetcher_opens",
        "controller_opens_and_closes",
        "another_closes_and_trainer_exits",
        "another_closes_inside_a_range",
        "trainer_thread_ends_first",
    ],
)
def test_the_training_threads_operators_are_recorded(profilable, backend, case):
    assert "is off for this window" not in job("recorders/other_threads", backend, case).stderr
    report = analysis.load("xprof_out")
    assert counts(report)["forward"] == 3
    assert rows(report)["forward"]["operators"]
    assert any(each["name"].startswith("forward (") for each in report["functions"])


def test_a_window_that_the_training_thread_never_enters_is_explained(profilable, backend):
    errors = job("recorders/other_threads", backend, "trainer_never_comes").stderr
    assert errors.count("the training thread didn't enter the window") == 2


@pytest.mark.parametrize(
    "case", ["theirs_starts_on_another_thread", "theirs_runs_while_the_trainer_waits"]
)
def test_the_programs_own_profiler_may_start_on_another_thread(profilable, backend, case):
    if backend == "torch" and "waits" in case and is_old_torch():
        pytest.skip(OLD_TORCH)
    errors = job("recorders/other_threads", backend, case).stderr
    assert errors.count("the program has started its own profiler") == 1
    events = json.loads(Path("theirs.json").read_text().replace("[\n,", "["))["traceEvents"]
    assert any(word in event.get("name", "") for event in events for word in ("add", "plus"))


def test_no_profiler_lives_on_in_a_forked_child(profilable, backend):
    child, parent = job("recorders/forked_child", backend).stdout.splitlines()
    assert (child, parent) == (f"False {sys.version_info >= (3, 12)}", "True True")
    assert counts(analysis.load("xprof_out")) == {"forward": 1}
    assert len(list(Path("xprof_out").iterdir())) == 2


def test_the_heap_is_neither_scanned_nor_collected(profilable, backend):
    assert job("recorders/without_gc", backend).stdout.split() == ["2"]


@pytest.mark.mxnet
def test_mxnets_memory_is_read_only_on_tested_releases(monkeypatch):
    import mxnet

    from xprof_tags_mxnet import profilers

    with Profiler(enabled=True, backend="mxnet", record="framework") as prof:
        prof.start()
        assert profilers._is_known_to_be_running()
        monkeypatch.setattr(mxnet, "__version__", "1.10.0")
        assert not profilers._is_known_to_be_running()
