"""Runs the checks on one framework, in a process of its own."""

from __future__ import annotations

import ctypes
import importlib
from collections.abc import Callable, Iterator
from functools import partial

from xprof_tags._base import log
from xprof_tags._nvtx import fallbacks
from xprof_tags._settings import registry
from xprof_tags.backend import Unavailable
from xprof_tags.cli.doctor.gpu import memory, timing
from xprof_tags.cli.doctor.gpu.recording import Recorder
from xprof_tags.cli.doctor.gpu.results import FAIL, PASS, SKIPPED, UNSURE, Result, Trial
from xprof_tags.cli.doctor.gpu.work import Framework, Work


def check(name: str, folder: str) -> Iterator[Result]:
    title = name
    try:
        package = registry.FRAMEWORKS[name].partition(":")[0]
        framework: Framework = importlib.import_module(f"{package}.gpu_work")
        title += f" {framework.version()}"
        framework.require_gpu()
    except Unavailable as reason:
        yield Result(None, [f"{title}: not checked, as {reason}"])
        return
    except Exception as error:
        yield Result(FAIL, [f"{title}: {FAIL} ({log.cause(error)})"])
        return
    yield Result(None, [f"{title}, on {_describe_gpu()}"])
    yield from run_checks(framework, Recorder(name, folder))


def run_checks(framework: Framework, recorder: Recorder) -> Iterator[Result]:
    # Memory comes first, since the report sees a peak only if it is the process's highest so far.
    yield judge("known allocation", partial(memory.check, framework, recorder), tries=1)
    work = Work(framework)
    for loop in timing.LOOPS:
        yield judge(loop.name, partial(timing.check, loop, work, recorder), tries=3)


def judge(title: str, attempt: Callable[[], Trial], tries: int) -> Result:
    """Another program can spoil a try. So one pass is enough, and a failure takes two in a row."""
    verdict, verdicts = UNSURE, []
    try:
        for _ in range(tries):
            trial = attempt()
            verdicts.append(trial.verdict)
            if trial.verdict == PASS or verdicts[-2:] == [FAIL] * min(tries, 2):
                verdict = trial.verdict
                break
    except Unavailable as reason:
        return Result(SKIPPED, [f"  {title}: {SKIPPED} ({reason})"])
    except Exception as error:
        return Result(FAIL, [f"  {title}: {FAIL} ({log.cause(error)})"])
    history = f" (tries: {', '.join(verdicts)})" if len(verdicts) > 1 else ""
    return Result(verdict, [f"  {title}: {verdict}{history}", *trial.describe()])


def _describe_gpu() -> str:
    """Ask the driver, since MXNet can't name its GPU. The checks run on the first visible one."""
    driver = fallbacks._loaded_cuda_driver()
    name, version = ctypes.create_string_buffer(256), ctypes.c_int()
    if (
        driver is None
        or driver.cuDeviceGetName(name, len(name), 0)
        or driver.cuDriverGetVersion(ctypes.byref(version))
    ):
        return "a GPU that no CUDA driver names"
    major, minor = version.value // 1000, version.value % 1000 // 10
    return f"{name.value.decode(errors='replace')} with a driver for CUDA {major}.{minor}"
