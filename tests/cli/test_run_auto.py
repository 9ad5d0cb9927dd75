"""`xprof-tags run --auto` profiles scripts that don't import the library."""

import json
import sys
import venv
from pathlib import Path

import pytest

from support import FRAMEWORKS, JOBS, OTHER_BACKEND, copy_job, counts, job, rows, run
from xprof_tags import analysis

AUTO = JOBS / "auto"
PHASES = ("data", "forward", "backward", "optimizer")


def run_auto(*command, tool="builtin", steps="2:6", python=sys.executable, **env):
    options = ["--auto", "--tool", tool, *(["--steps", steps] if steps else [])]
    return run(sys.executable, "-m", "xprof_tags", "run", *options, "--", python, *command, **env)


def assert_four_steps(ranks=(0,)):
    report = analysis.load("xprof_out")
    assert (report["steps"]["first"], report["steps"]["last"]) == (2, 5)
    assert [each["rank"] for each in report["ranks"]] == list(ranks)
    for rank in ranks:
        assert counts(report, rank=rank) == dict.fromkeys(PHASES, 4)


@pytest.fixture
def script(backend):
    if backend not in FRAMEWORKS:
        pytest.skip(OTHER_BACKEND)
    return AUTO / f"plain_{backend}.py"


@pytest.fixture
def toy():
    """The environment of a job that has a plug-in for the framework `toy`."""
    copy_job("auto/toy_framework", "toy.py")
    info = Path("toy-1.dist-info")
    info.mkdir()
    (info / "METADATA").write_text("Name: toy\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[xprof_tags.backends]\ntoy = toy:ToyBackend\n")
    return {"PYTHONPATH": str(Path.cwd()), "XPROF_TAGS_BACKEND": "toy"}


@pytest.mark.nsys
def test_a_plain_loop_as_a_module_under_nsys(script):
    done = run_auto("-m", script.stem, tool="nsys", PYTHONPATH=str(AUTO))
    assert "4 steps" in done.stdout
    assert_four_steps()
    from_nsys = analysis.load(Path().glob("*/*/*.sqlite"))
    assert counts(from_nsys) == dict.fromkeys(PHASES, 4)


def test_the_environment_and_an_import_are_enough(script):
    window = {"PROFILE_START_STEP": 2, "PROFILE_STOP_STEP": 6}
    job("auto/only_imports", script, ENABLE_PROFILE=1, XPROF_TAGS_AUTO_TAG=1, **window)
    assert_four_steps()


@pytest.mark.torch
def test_torchrun():
    launcher = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    run_auto(*launcher, AUTO / "plain_torch.py")
    assert_four_steps(ranks=(0, 1))
    assert len(list(Path("xprof_out").glob("*/*"))) == 2


@pytest.mark.paddle
def test_paddles_launcher():
    run_auto("-m", "paddle.distributed.launch", "--nproc_per_node=2", AUTO / "plain_paddle.py")
    assert_four_steps(ranks=(0, 1))


def test_device_time_and_memory(gpu, backend):
    if backend != "torch":
        pytest.skip(OTHER_BACKEND)
    window = {"PROFILE_START_STEP": 2, "PROFILE_STOP_STEP": 6, "XPROF_TAGS_MEMORY": 1}
    gpu.job("auto/on_a_gpu", ENABLE_PROFILE=1, XPROF_TAGS_AUTO_TAG=1, **window)
    assert_four_steps()
    tags = rows(analysis.load("xprof_out"))
    assert all(tags[name]["device_ns"] is not None for name in PHASES)
    assert all(tags[name]["memory_net_bytes"] is not None for name in PHASES)


@pytest.mark.torch
def test_spawned_workers_and_helpers_are_no_ranks():
    run_auto(AUTO / "spawned_workers.py", steps="1:4")
    assert counts(analysis.load("xprof_out")) == dict.fromkeys(PHASES, 3)
    assert len(list(Path("xprof_out").glob("*/*"))) == 1


def test_a_plug_in(toy):
    run_auto(AUTO / "toy_inference.py", **toy)
    assert counts(analysis.load("xprof_out")) == {"forward": 4}


def test_a_window_that_is_never_reached(toy):
    done = run_auto(AUTO / "toy_inference.py", steps="50:60", **toy)
    assert "the window was never reached. Lower --steps." in done.stderr


def test_a_script_with_its_own_steps_that_never_reaches_the_window(launch):
    done = launch("builtin", "loop", "--auto", "--steps=50:60", code=7)
    assert "the window was never reached" in done.stderr


def test_a_job_that_calls_no_layer(toy):
    assert "called no layer that has parameters" in run_auto("-c", "import toy", **toy).stderr


def test_the_users_sitecustomize_runs_and_nothing_is_imported():
    Path("theirs").mkdir()
    Path("theirs/sitecustomize.py").write_text("OWNER = 'the user'")
    done = run_auto(AUTO / "describe_start.py", PYTHONPATH=str(Path("theirs").absolute()))
    assert json.loads(done.stdout) == {
        "imported": [],
        "sitecustomize": "the user",
        "on_path": False,
    }
    assert "the job imported none of torch, paddle and mxnet" in done.stderr


@pytest.mark.parametrize("options", [["-I"], ["-u", "-W", "ignore", "-BS"], ["-E"]])
def test_a_python_that_skips_the_start_up_script(cli, options):
    code, _, err = cli("run", "--auto", "--tool=builtin", "--", sys.executable, *options, "-c", "1")
    assert (code, f"`python -{options[-1][-1]}` skips" in err) == (0, True)
    assert "no Python in the job ran the start-up script" in err


def test_a_python_without_the_library(cli, monkeypatch):
    venv.create("empty")
    Path("torch.py").write_text("print('the job runs')")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    code, _, err = cli(
        "run", "--auto", "--tool=builtin", "--", "empty/bin/python", "-c", "import torch"
    )
    assert (code, "the job's Python can't import xprof_tags" in err) == (0, True)


def test_a_dry_run_shows_the_settings(cli, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "theirs")
    out = cli("run", "--auto", "--dry-run", "--tool=builtin", "--", "python", "train.py")[1]
    assert "XPROF_TAGS_AUTO_TAG=1" in out
    assert "startup:theirs" in out
    assert "PYTHONPATH" not in cli("run", "--dry-run", "--", "python", "train.py")[1]


def test_cprofile_keeps_the_tags(launch, tool):
    done = launch(tool, "loop", "--record=cprofile", code=7)
    assert "8 steps" in done.stdout
    report = analysis.load("xprof_out")
    assert counts(report) == {"data": 8, "work": 8}
    assert report["functions"]
