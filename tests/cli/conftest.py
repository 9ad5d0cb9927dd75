"""Fixtures for the tests of `xprof-tags run`."""

import os
import sys
from pathlib import Path

import pytest

from support import JOBS, REQUIRED, run


@pytest.fixture(params=["builtin", pytest.param("nsys", marks=pytest.mark.nsys)])
def tool(request):
    return request.param


@pytest.fixture
def command():
    """A function that gives the command for `xprof-tags run OPTIONS -- python LAUNCHER JOB`."""

    def make(tool, job, *options, arguments=(), launcher=()):
        python = [sys.executable, *launcher, JOBS / "run" / f"{job}.py", *arguments]
        words = [sys.executable, "-m", "xprof_tags", "run", "--tool", tool, *options, "--", *python]
        return [str(word) for word in words]

    return make


@pytest.fixture
def launch(command):
    """A function that runs that command to its end, and checks its exit code."""

    def run_job(tool, job, *options, arguments=(), launcher=(), code=0, **env):
        words = command(tool, job, *options, arguments=arguments, launcher=launcher)
        return run(*words, code=code, **env)

    return run_job


@pytest.fixture
def use_nsys(monkeypatch):
    """A function that puts the nsys of 2022 or 2024 first on PATH."""

    def use(year):
        variable = {2022: "XPROF_TAGS_TEST_OLD_NSYS", 2024: "XPROF_TAGS_TEST_NSYS_2024"}[year]
        if not os.environ.get(variable):
            (pytest.fail if "nsys" in REQUIRED else pytest.skip)(f"{variable} isn't set")
        path = Path(os.environ[variable])
        program = next(path.glob("**/target-linux-x64/nsys")) if path.is_dir() else path
        monkeypatch.setenv("PATH", str(program.parent), prepend=os.pathsep)

    return use
