"""`xprof-tags doctor --gpu`."""

import importlib
import re
import sys
from pathlib import Path

import pytest

from support import FRAMEWORKS, copy_job, run
from xprof_tags import __version__
from xprof_tags._settings import registry
from xprof_tags.cli.doctor import gpu as doctor
from xprof_tags.cli.doctor.gpu import memory, probe, results, timing
from xprof_tags.cli.doctor.gpu.recording import Recorder
from xprof_tags.cli.doctor.gpu.work import Work

COMMAND = [sys.executable, "-m", "xprof_tags", "doctor", "--gpu"]
LOOPS = ["GPU-bound", "loader-bound", "forced sync"]


def verdicts(out):
    return dict(re.findall(r"^  (\w[^:\n]*): (\w+)", out, re.M))


def test_the_answers_are_right_whatever_the_users_settings(gpu, tmp_path):
    Path("xprof_tags.toml").write_text("device_time = false")
    done = gpu.run(*COMMAND, code=None, XPROF_TAGS_RECORD="none", PROFILE_STOP_STEP=2, RANK=3)
    found, out = verdicts(done.stdout), done.stdout
    assert found.pop("known allocation") == ("skipped" if gpu.backend == "mxnet" else "pass"), out
    assert list(found) == LOOPS, out
    # A busy machine may leave a check unsure, but must never fail one.
    assert set(found.values()) in ({"pass"}, {"pass", "unsure"}), out
    assert done.returncode == (2 if "unsure" in found.values() else 0)
    assert ("skipped (MXNet has no allocator statistics)" in out) == (gpu.backend == "mxnet")
    assert out.startswith(f"xprof-tags {__version__}, Python 3.")
    assert f"\n{gpu.backend} {sys.modules[gpu.backend].__version__}" in out
    assert ("on Simulated GPU with a driver for CUDA 13.0" in out) == gpu.is_simulated
    assert "/" not in out + done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["xprof_tags.toml"]


def test_events_with_a_wrong_clock_are_caught(gpu):
    gpu.require("torch")
    gpu.require_simulated()
    out = gpu.run(*COMMAND, code=1, SIMULATED_GPU_EVENT_CLOCK_RATE=10).stdout
    assert verdicts(out) == {"known allocation": "pass", **dict.fromkeys(LOOPS, "FAIL")}, out
    assert re.search(r"backward +expected .* ms +measured .* ms  <- FAIL", out)
    assert "1 passed, 3 failed. Please report this" in out


def test_waits_that_do_not_wait_are_caught(gpu):
    gpu.require("mxnet")
    out = gpu.job("doctor/broken_waits").stdout
    assert verdicts(out)["GPU-bound"] == "FAIL", out


@pytest.mark.paddle
def test_paddles_loops_run_on_a_cpu(monkeypatch, tmp_path):
    """No simulated GPU reaches Paddle. A CPU's speed varies too much to assert on the times."""
    monkeypatch.setattr(timing, "_STEPS", 8)
    framework = importlib.import_module("xprof_tags_paddle.gpu_work")
    recorder = Recorder("paddle", tmp_path)
    source, *_ = memory.check(framework, recorder).figures
    assert source == ("source", "allocator", "resident", "FAIL")
    trial = timing.check(timing.LOOPS[-1], Work(framework), recorder)
    figures = {figure.label: figure for figure in trial.figures}
    for name in ("data", "forward", "backward"):
        assert all(float(text.split()[0]) > 0 for text in figures[name][1:3])
    assert "from the host" in trial.notes[0]


def test_without_a_gpu_nothing_passes(backend):
    if backend not in FRAMEWORKS and any(map(registry.is_installed, FRAMEWORKS)):
        pytest.skip("a framework is installed")
    out = run(*COMMAND, code=2, CUDA_VISIBLE_DEVICES="").stdout
    assert out.endswith("Nothing was checked. This needs a GPU, and a CUDA build of a framework.\n")
    assert "pass" not in out
    reason = "(this is a build without CUDA|it sees no GPU)"
    is_named = re.search(rf"^{backend} \d.*: not checked, as {reason}$", out, re.M)
    assert is_named if backend in FRAMEWORKS else out.count(": not installed") == 3


def test_a_crash_an_error_and_a_hang_are_failures(cli, tmp_path, monkeypatch):
    Path("torch.py").write_text("raise OSError('/home/alice/libcudart.so is missing')")
    copy_job("doctor/crash_on_import", "paddle.py")
    monkeypatch.syspath_prepend(tmp_path)
    code, out, _ = cli("doctor", "--gpu")
    assert code == 1
    assert "torch: FAIL (OSError: <path> is missing)" in out
    assert "paddle's start: FAIL (crashed: Segmentation fault)" in out

    copy_job("doctor/hang_on_import", "torch.py")
    monkeypatch.setattr(doctor, "_TIMEOUT_S", 0.5)
    code, out, _ = cli("doctor", "--gpu")
    assert (code, "torch's start: FAIL (stopped after 0.5 s in all)" in out) == (1, True)


@pytest.mark.parametrize(
    ("measured", "first_line"),
    [
        ([11], "pass"),
        ([20, 9], "pass (tries: FAIL, pass)"),
        ([20, 0], "FAIL (tries: FAIL, FAIL)"),
        ([14, None, None], "FAIL (tries: unsure, FAIL, FAIL)"),
        ([20, 6, 20], "unsure (tries: FAIL, unsure, FAIL)"),
    ],
)
def test_noise_or_one_bad_try_is_no_failure_and_no_pass(measured, first_line):
    figures = (results.near("x", 10, value, "ms", margin=2, noise=3) for value in measured)
    result = probe.judge("check", lambda: results.Trial([next(figures)], []), tries=3)
    assert (result.verdict, result.lines[0]) == (first_line.split()[0], f"  check: {first_line}")
