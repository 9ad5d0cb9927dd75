"""`run --tag`, the report of a job that goes on, and DeepSpeed's launcher."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from support import counts
from xprof_tags import analysis
from xprof_tags.cli.run import deepspeed


@pytest.mark.torch
def test_functions_are_tagged_with_no_edit(launch):
    names = ["__main__.get_batch", "colorsys.rgb_to_hsv", "__main__.Net.loss", "colorsys.absent"]
    done = launch("builtin", "own_batches", "--auto", *(f"--tag={name}" for name in names))
    report = analysis.load("xprof_out")
    found = counts(report)
    # The script's first call comes before its first step, and so before its functions are tagged.
    assert (found["get_batch"], found["get_batch/rgb_to_hsv"], found["Net.loss"]) == (11, 11, 11)
    assert report["steps"]["count"] == 12
    assert 'Waiting in "get_batch"' in report["findings"][0]["evidence"]
    assert done.stderr.count("tagged nothing") == 1
    assert "--tag colorsys.absent tagged nothing" in done.stderr


def test_a_tag_needs_no_auto_in_an_annotated_script(launch):
    done = launch("builtin", "loop", "--tag", "time.sleep", "--tag", "sys.argv", code=7)
    assert counts(analysis.load("xprof_out"))["work/sleep"] == 8
    assert "--tag sys.argv can't be tagged" in done.stderr


@pytest.mark.parametrize("name", ["get_batch", "train.py:get_batch", "a..b"])
def test_a_tag_that_is_no_dotted_name_is_refused(cli, name):
    code, _, err = cli("run", "--tag", name, "--", "true")
    assert (code, "MODULE.FUNCTION" in err) == (2, True)


@pytest.mark.slow
def test_the_report_comes_when_the_window_has_closed(command, tool):
    words = command(tool, "loop", "--steps", "2:5", arguments=["--wait"])
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(words, **pipes) as process:
        early = ""
        while "the job goes on" not in early and (line := process.stdout.readline()):
            early += line
        assert process.poll() is None
        process.send_signal(signal.SIGTERM)
        rest = process.stdout.read()
    assert "3 steps (2 to 4)" in early
    assert ("3 steps (2 to 4)" in rest, process.returncode) == (
        tool == "nsys",
        128 + signal.SIGTERM,
    )


def test_deepspeeds_launcher_gets_the_settings_beside_the_users_variables(monkeypatch):
    monkeypatch.setenv("HOME", os.getcwd() + "/none")
    Path(".deepspeed_env").write_text("NCCL_DEBUG=INFO\n")
    settings = {"XPROF_TAGS_ENABLED": "1", "PYTHONPATH": "startup"}
    with deepspeed.passing_on(["/usr/bin/deepspeed", "train.py"], settings) as added:
        lines = Path(added["DS_ENV_FILE"]).read_text().splitlines()
    assert lines == ["NCCL_DEBUG=INFO", "XPROF_TAGS_ENABLED=1"]
    assert (Path(".deepspeed_env").read_text(), os.listdir()) == (
        "NCCL_DEBUG=INFO\n",
        [".deepspeed_env"],
    )
    with deepspeed.passing_on(["accelerate", "launch"], settings) as added:
        assert added == {}
