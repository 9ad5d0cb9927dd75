"""What a report makes of the two views that `run` leaves: nsys's and the built-in trace's."""

import json
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from support import JOBS, counts, rows, run
from traces import MS, line
from xprof_tags import analysis

pytestmark = pytest.mark.nsys
IS_A_STEP = "textId IN (SELECT id FROM StringIds WHERE value = 'step')"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A real run with two windows of two steps. nsys has only the first."""
    folder = tmp_path_factory.mktemp("recorded")
    options = ["--tool=nsys", "--steps=1:3", "-o", folder]
    job = [sys.executable, JOBS / "run/epochs.py", "--pause"]
    run(sys.executable, "-m", "xprof_tags", "run", *options, "--", *job)
    return next(folder.iterdir())


@pytest.fixture
def folder(recorded):
    return shutil.copytree(recorded, Path("run"))


def edit(folder, script):
    with closing(sqlite3.connect(folder / "capture.sqlite")) as db:
        db.executescript(script)


def add_kernels(folder):
    """Add a kernel during each step, since the tests run with no GPU."""
    edit(
        folder,
        "CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL AS SELECT start, start + 1000 AS end, "
        "globalTid >> 24 << 24 AS globalPid, textId AS shortName FROM NVTX_EVENTS "
        f"WHERE {IS_A_STEP}",
    )


def test_each_window_counts_once(folder):
    assert counts(analysis.load(folder / "capture.sqlite")) == {"data": 2, "work": 2}
    assert counts(analysis.load(folder)) == {"data": 4, "work": 4}


def test_windows_without_kernels_are_not_mixed_with_one_that_has_them(folder):
    add_kernels(folder)
    report = analysis.load(folder)
    assert (counts(report), report["gpu"]["kernels"]) == ({"data": 2, "work": 2}, 2)


@pytest.mark.parametrize("kernels", [False, True])
def test_an_export_with_no_nvtx_table_gives_the_traces_report(folder, kernels):
    if kernels:
        add_kernels(folder)
    edit(folder, "DROP TABLE NVTX_EVENTS")
    report, of_traces = analysis.load(folder), analysis.load(sorted(folder.glob("*.trace.json")))
    assert counts(report) == {"data": 4, "work": 4}
    assert {**report, "files": None} == {**of_traces, "files": None}


@pytest.mark.parametrize("kernels", [False, True])
def test_a_capture_that_began_late_is_used_only_for_its_kernels(folder, kernels):
    max(folder.glob("*.trace.json")).unlink()  # the second window
    second_step = f"SELECT max(start) FROM NVTX_EVENTS WHERE {IS_A_STEP}"
    edit(folder, f"DELETE FROM NVTX_EVENTS WHERE end IS NOT NULL AND start < ({second_step})")
    if kernels:
        add_kernels(folder)
    assert counts(analysis.load(folder))["work"] == (1 if kernels else 2)


def add_to_trace(path, make_lines):
    """Add the lines that `make_lines` returns for the events of a built-in trace."""
    events = json.loads(path.read_text())
    added = [{**each, "pid": events[0]["pid"]} for each in make_lines(events)]
    path.write_text(json.dumps(events + added))


@pytest.mark.parametrize("kernels", [False, True])
def test_the_traces_memory_and_error_reach_the_report_of_nsyss_view(folder, kernels):
    def memory(events):
        yield from line("notes", memory="resident")
        for event in (event for event in events if event["name"].endswith("work")):
            start_ns = round(event["ts"] * 1000)
            yield from line("measurement", event["tid"], start_ns=start_ns, memory_net_bytes=MS)

    first, second = sorted(folder.glob("*.trace.json"))
    add_to_trace(first, memory)
    add_to_trace(second, lambda _: line("error", type="KeyError", message="x", step=2, path=[]))
    if kernels:
        add_kernels(folder)
    report = analysis.load(folder)
    assert rows(report)["work"]["memory_net_bytes"] == 2 * MS
    assert report["ranks"][0]["memory"]["kind"] == "resident"
    assert [error["type"] for error in report["errors"]] == ["KeyError"]


def test_the_traces_note_on_asynchronous_work_holds_for_nsyss_view(folder):
    first, second = sorted(folder.glob("*.trace.json"))
    second.unlink()
    assert analysis.load(folder)["warnings"] == []
    add_to_trace(first, lambda _: line("notes", asynchronous=True))
    of_nsys, of_times = analysis.load(folder)["warnings"]
    assert "The capture has no kernels" in of_nsys
    assert of_times.startswith("These are host times.")


@pytest.mark.torch
def test_the_frameworks_operators_are_shown_beside_a_capture_without_kernels():
    options = ["--tool=nsys", "--record=framework", "--steps=2:6", "-o", "out"]
    job = [sys.executable, JOBS / "analysis/two_operators.py"]
    out = run(sys.executable, "-m", "xprof_tags", "run", *options, "--", *job).stdout
    assert "Top operators" in out
    (framework_file,) = (
        path for path in Path("out").glob("*/*.json") if not path.name.endswith(".trace.json")
    )
    tags, alone = rows(analysis.load("out")), rows(analysis.load(framework_file))
    assert tags["multiply"]["operators"][0]["name"] == "aten::mm"
    for name in ("multiply", "sort"):
        assert tags[name]["operators"] == alone[name]["operators"]


def test_another_hosts_rank_with_the_same_pid_is_kept(folder):
    events = json.loads(min(folder.glob("*.trace.json")).read_text())
    header = next(event for event in events if event["name"] == "xprof_tags")
    header["args"].update(rank=1, host="another")
    Path("other").mkdir()
    Path("other/rank1.trace.json").write_text(json.dumps(events))
    report = analysis.load(["other", folder])
    assert (counts(report, rank=0)["work"], counts(report, rank=1)["work"]) == (4, 2)
