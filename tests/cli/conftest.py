"""Fixtures for the tests of `xprof-tags run`."""

import sys

import pytest

from support import JOBS, run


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
