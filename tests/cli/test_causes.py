"""One command leads with the planted cause of a slow loop, on each framework."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import FRAMEWORKS, JOBS, OTHER_BACKEND, is_old_torch, rows, run
from xprof_tags import analysis

PLANTED = JOBS / "causes/planted.py"
AUTO = [sys.executable, "-m", "xprof_tags", "run", "--auto", "-o", "out"]


def profile(*arguments, script=PLANTED, tool="builtin", **env):
    """Other tests may be using the CPUs, so that finding is left out."""
    done = run(
        *AUTO, "--tool", tool, "--", sys.executable, script, *arguments, OMP_NUM_THREADS=1, **env
    )
    report = analysis.load("out")
    return [each for each in report["findings"] if each["id"] != "cpu-starved"], report, done.stdout


def marked(cause, script=PLANTED):
    lines = script.read_text().splitlines()
    (number,) = (n for n, line in enumerate(lines, 1) if cause in line.partition("  # ")[2].split())
    return f"{script.name}:{number}"


@pytest.fixture
def framework(backend):
    if backend not in FRAMEWORKS or "hooks" in os.environ.get("XPROF_TAGS_TEST_REQUIRE", ""):
        pytest.skip(OTHER_BACKEND)
    return backend


@pytest.mark.contract
@pytest.mark.parametrize(
    ("cause", "expected"),
    [
        ("line", "data-bound"),
        ("worker", "data-bound"),
        ("logging", "untagged-time"),
        ("sleep", "stalls"),
    ],
)
def test_the_first_finding_cites_the_line(framework, cause, expected):
    (first, *others), report, table = profile(framework, cause)
    assert (first["id"], marked(cause) in first["evidence"]) == (expected, True), first
    assert not {"data-bound", "untagged-time", "stalls"} & {each["id"] for each in others}
    assert 0.5 < first["saving_ns"] / report["steps"]["step_ns"] < 1.1
    assert f"{marked(cause)}  " in table


@pytest.mark.contract
def test_a_collection_is_not_blamed_on_a_line(framework):
    findings, report, _ = profile(framework, "gc")
    assert [each["id"] for each in findings if each["id"] != "warm-up"] == ["garbage-collection"]
    assert "steps 9, 19, 29" in findings[0]["evidence"]
    assert "asks for them at planted.py" in findings[0]["evidence"]
    assert all(line["total_ns"] < report["steps"]["total_ns"] / 4 for line in report["lines"])


@pytest.mark.contract
def test_a_healthy_loop_has_no_cause(framework):
    findings, _, _ = profile(framework, "healthy")
    assert [each["id"] for each in findings if each["id"] != "warm-up"] == []


@pytest.mark.parametrize(
    ("name", "cause", "reason"),
    [
        pytest.param("torch", "recompile", "expected 4, actual 5", marks=pytest.mark.torch),
        pytest.param("paddle", "recompile", "[5, 4]", marks=pytest.mark.paddle),
        pytest.param("paddle", "recompile-sot", "[1, 1, 1, 1, 1, 4]", marks=pytest.mark.paddle),
    ],
)
def test_recompiles_come_with_the_changed_shape(name, cause, reason):
    (first, *others), _, _ = profile(name, cause)
    assert (first["id"], reason in first["evidence"]) == ("recompiles", True), first
    assert "steps 10, 20, 30 and 40" in first["evidence"]
    assert "stalls" not in [each["id"] for each in others]


@pytest.mark.torch
def test_a_recompiles_reason_names_the_function_and_holds_no_value():
    import torch

    from xprof_tags_torch.recompiles import DynamoWatch

    @torch.compile(backend="eager", dynamic=False)
    def scale(tensor, mode, factor):
        return tensor * factor if mode == "swordfish" else tensor + factor

    watch = DynamoWatch()
    for arguments in (("swordfish", 4321), ("hunter2", 4321), ("hunter2", 8765)):
        scale(torch.ones(1), *arguments)
    found = watch.take()
    assert [(each.function, each.file) for each in found] == [("scale", __file__)] * 2
    assert found[-1].reason == "the guard factor == ... failed"
    assert is_old_torch() or found[0].reason == "the guard mode == ... failed"
    assert watch.take() == []


@pytest.mark.torch
def test_a_spawned_worker_is_sampled_too():
    findings, _, _ = profile("torch", "spawned")
    assert (
        marked("spawned")
        in next(each for each in findings if each["id"] == "data-bound")["evidence"]
    )


@pytest.mark.torch
def test_a_worker_with_none_of_the_users_code_names_the_librarys_method():
    package = Path("site-packages/vision")
    package.mkdir(parents=True)
    (package / "__init__.py").write_text(
        "import time, torch\n"
        "def _blur(): time.sleep(0.02)\n"
        "class GaussianBlur(torch.nn.Module):\n"
        "    def forward(self): _blur()\n"
        "class Folder:\n"
        "    def __len__(self): return 50\n"
        "    def __getitem__(self, index): return GaussianBlur()() or torch.ones(2)\n"
    )
    Path("train.py").write_text(
        "import torch, vision\n"
        "net = torch.nn.Linear(2, 1)\n"
        "optimizer = torch.optim.SGD(net.parameters(), 0.1)\n"
        "for batch in torch.utils.data.DataLoader(vision.Folder(), num_workers=1):\n"
        "    net(batch).backward(), optimizer.step()\n"
    )
    (first, *_), _, _ = profile(script="train.py", PYTHONPATH=package.parent.absolute().as_posix())
    assert "vision/__init__.py:4 in GaussianBlur.forward" in first["evidence"]


@pytest.mark.torch
@pytest.mark.nsys
def test_under_nsys_too():
    (first, *_), _, _ = profile("torch", "sleep", tool="nsys")
    assert marked("sleep") in first["evidence"]


@pytest.mark.skipif(sys.platform != "linux", reason="the wait for a CPU is known only on Linux")
def test_a_job_that_shares_its_core_is_starved():
    pin = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    rivals = [subprocess.Popen([*pin, sys.executable, "-c", "while True: pass"]) for _ in range(2)]
    loop = (
        "from xprof_tags import Profiler\nfor _ in Profiler().steps(range(40)): sum(range(500_000))"
    )
    try:
        run(*pin, sys.executable, "-c", loop, XPROF_TAGS_ENABLED=1)
    finally:
        for rival in rivals:
            rival.kill()
            rival.wait()
    findings = {each["id"]: each for each in analysis.load("xprof_out")["findings"]}
    assert (
        "The job may use 1 core. On average its threads want 1 core"
        in findings["cpu-starved"]["evidence"]
    )


def test_the_copy_to_the_device_is_tagged_and_the_wait_is_named(gpu):
    gpu.require("torch", "mxnet")
    script = JOBS / "gpu/copies_and_waits.py"
    table = gpu.run(
        *AUTO, "--tool", "builtin", "--steps", "2:18", "--", sys.executable, script
    ).stdout
    report = analysis.load("out")
    assert rows(report)["to_device"]["count"] == 16
    if gpu.backend == "torch":
        assert f"waits for the device at {marked('wait', script)}" in " ".join(table.split())
        assert not {"data-bound", "untagged-time"} & {each["id"] for each in report["findings"]}


@pytest.mark.torch
def test_workers_that_start_again_in_each_epoch():
    (first, *_), _, _ = profile("torch", "epochs")
    assert "the loader starts new workers" in first["evidence"], first
    assert "persistent_workers=True" in first["advice"]
