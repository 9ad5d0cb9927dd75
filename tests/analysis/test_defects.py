"""A defect in a trace is named, and what depends on it is withheld."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from support import JOBS, TESTS, counts, job, rows, under_nsys
from traces import MS, loop, span, step, write
from xprof_tags import analysis

CASES = TESTS / "fixtures/cases"


def ranks(folder, numbers, **facts):
    for rank in numbers:
        steps = [{"x": 5 + 5 * rank}] * 8
        loop(f"{folder}/{rank}.json", steps, rank=rank, pid=rank + 1, world_size=3, **facts)
    return folder


def test_a_missing_rank_is_named_and_the_gate_does_not_pass(cli):
    whole, partial = ranks("a", (0, 1, 2)), ranks("b", (0, 2))
    assert [finding["id"] for finding in analysis.load(whole)["findings"]] == ["straggler"]
    report = analysis.load(partial)
    assert ("no trace of rank 1." in report["warnings"][0], report["findings"]) == (True, [])
    for runs in ((whole, partial), (partial, whole), (partial, partial)):
        code, _, err = cli("diff", *runs, "--fail-slower", "10%")
        assert (code, "rank 1" in err) == (2, True)


def test_a_damaged_file_does_not_pass_the_gate_even_in_an_older_trace(cli):
    loop("a/0.json", [{"x": 5}] * 8)
    Path("a/20250219-120000-rank1-h-2-1.trace.json").write_bytes(bytes(100))
    code, _, err = cli("diff", "a", "a", "--fail-slower", "10%")
    assert (code, "rank1" in err) == (2, True)


def test_ranks_that_were_left_out_on_purpose_are_not_missing():
    assert analysis.load(ranks("a", (0, 1), recorded_ranks=[[0, 2]]))["warnings"] == []
    assert analysis.load(ranks("b", (0, 1, 2)) + "/1.json")["warnings"] == []


@pytest.mark.parametrize(
    ("name", "warning"),
    [
        ("lost_kernels", "6 of 8 launches have no kernel"),
        ("overlong_kernel", "overruns its stream"),
    ],
)
def test_faulty_kernels_give_no_device_times(cli, name, warning):
    report = analysis.load(CASES / f"{name}.json")
    assert (warning in report["warnings"][0], report["findings"]) == (True, [])
    assert (rows(report)["forward"]["device_share"], report["gpu"]["busy_share"]) == (None, None)
    for form in ("table", "html"):
        assert (
            "the trace has a defect" in cli("report", CASES / f"{name}.json", "--format", form)[1]
        )


@pytest.mark.parametrize("steps", [1000, pytest.param(25_000, marks=pytest.mark.slow)])
def test_a_push_with_no_pop_ends_with_its_step(steps):
    job("analysis/missing_pop", steps, ENABLE_PROFILE=1)
    report = analysis.load("xprof_out")
    assert counts(report) == {"batch": steps, "batch/forward": steps}
    assert '"batch" was pushed and never popped' in report["warnings"][0]


@pytest.mark.nsys
def test_a_capture_whose_cuda_tracing_failed_passes_on_the_reason(tmp_path):
    export = under_nsys(tmp_path, JOBS / "run/epochs.py")[0]
    cause = "Installed CUDA driver version (13.0) is not supported by this build of Nsight Systems."
    assert analysis.load(export)["warnings"] == []
    with closing(sqlite3.connect(export)) as db, db:
        columns = "timestamp, timestampType, source, severity, text"
        db.execute(f"INSERT INTO DIAGNOSTIC_EVENT ({columns}) VALUES (0, 1, 1, 2, ?)", [cause])
    report = analysis.load(export)
    assert ("has no kernels" in report["warnings"][0], cause in report["warnings"][0]) == (
        True,
        True,
    )
    assert (report["ranks"][0]["host_times_only"], report["findings"]) == (True, [])


def test_a_numbered_push_with_no_pop():
    groups = (step(n, 10 * n, 10 * n + 10) + span(f"Batch {n}", 10 * n + 1, 100) for n in range(10))
    report = analysis.load(write("a", *groups))
    assert '"Batch 0" was pushed and never popped' in report["warnings"][0]
    assert {tag["total_ns"] for tag in report["tags"]} == {9 * MS}


def test_an_export_of_another_tools_trace_has_no_defect(cli):
    cli("report", CASES / "merged_ranks.json", "-o", "a.json", "--format", "perfetto")
    report = analysis.load("a.json")
    assert [(rank["rank"], rank["cut_short"]) for rank in report["ranks"]] == [
        (0, False),
        (1, False),
    ]
    assert not any("never closed" in warning for warning in report["warnings"])
