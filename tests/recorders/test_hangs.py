"""A job whose steps stop says where it stands, and the report leads with that."""

import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from support import JOBS, job, trace_metadata
from traces import MS, line, span, step, write
from xprof_tags import analysis

STUCK = JOBS / "causes/stuck.py"


def marked(cause):
    lines = STUCK.read_text().splitlines()
    return f"stuck.py:{next(n for n, text in enumerate(lines, 1) if f'cause: {cause}' in text)}"


@contextmanager
def hanging(*command, is_stuck):
    with subprocess.Popen([sys.executable, *command], stderr=subprocess.PIPE, text=True) as process:
        try:
            deadline = time.monotonic() + 120
            while not is_stuck(trace_metadata("xprof_tags hang")):
                assert process.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.1)
            yield process
        finally:
            process.terminate()


@pytest.mark.parametrize("ending", [None, signal.SIGKILL, signal.SIGINT])
def test_the_report_names_the_step_the_tags_and_the_line(ending, cli):
    with hanging(STUCK, "for-good", is_stuck=bool) as process:
        assert "No step has ended for 1 s, in step 5" in process.stderr.readline()
        if ending:
            process.send_signal(ending)
            process.wait()
        report = analysis.load("xprof_out")
    first, (hang,) = report["findings"][0], report["hangs"]
    assert first["id"] == "hang"
    assert 'Rank 0 is in step 5, in "forward/attention" for 1' in first["evidence"]
    assert marked("annotated") in first["evidence"]
    assert hang["threads"][0]["stack"][0].endswith(f"{marked('annotated')} annotated")
    assert "hang: No step" in cli("report", "xprof_out")[1]


def test_a_pause_that_ends_is_no_hang():
    assert job("causes/stuck", "goes-on").stderr.count("No step has ended") == 1
    report = analysis.load("xprof_out")
    assert (report["hangs"], report["steps"]["count"]) == ([], 9)
    assert "hang" not in [finding["id"] for finding in report["findings"]]


@pytest.mark.torch
def test_the_rank_that_the_others_wait_for_is_named():
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]
    with hanging(
        *torchrun,
        STUCK,
        "ranks",
        is_stuck=lambda found: [each["step"] for each in found].count(20) == 2,
    ):
        first = analysis.load("xprof_out")["findings"][0]
    assert (first["id"], first["rank"]) == ("hang", 1)
    assert 'Rank 1 is in step 20, in "data"' in first["evidence"]
    assert marked("ranks") in first["evidence"]
    assert 'Rank 0 is in step 20, in "backward"' in first["evidence"]


def rank_in(rank, tag):
    facts = {"at_ns": 99 * MS, "waited_ns": 60_000 * MS, "step": 1, "in_step": True, "threads": []}
    hang = line("hang", **facts, tags=[{"name": tag}]) if tag else []
    path = write(
        f"{rank}.json",
        span("forward", 0, 1),
        step(0, 0, 1),
        hang,
        rank=rank,
        pid=rank + 1,
        run_id="a",
    )
    path.write_text(
        "".join(each for each in path.read_text().splitlines(True)[:-1] if "window" not in each)
    )
    return path


@pytest.mark.parametrize(
    ("tags", "odd", "words"),
    [
        (["backward"] * 11 + ["data"], 11, "Ranks 0, 1, 2, 3, 4, 5, ... (11 in all) are"),
        (["data", "data", "all_reduce"], 0, "Look at that line on rank 0"),
        (["backward", None, "backward"], 1, "Rank 1 did not say where it stands"),
        (["backward", "backward"], 0, "wait for each other"),
    ],
)
def test_ranks_are_grouped_by_where_they_stand(tags, odd, words):
    first = analysis.load([rank_in(*each) for each in enumerate(tags)])["findings"][0]
    assert (first["id"], first["rank"]) == ("hang", odd)
    assert words in first["evidence"] + first["advice"]
