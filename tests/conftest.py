"""Shared fixtures. A test whose framework or tool is missing is left out: see `selection.py`.

XPROF_TAGS_TEST_REQUIRE lists what must work: backends, `nsys`, `mpi`, and `hooks` for a CUDA build.
"""

import logging
import os
import signal
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from gpu_support import find_gpu
from kits import KITS
from support import (
    FRAMEWORKS,
    NSYS_LOST_THE_PROCESS,
    REQUIRED,
    copy_job,
    depth,
    nsys_lost_the_process,
    older_nsys,
    reset,
)
from xprof_tags import testing
from xprof_tags._base import environment
from xprof_tags._settings import config

pytest_plugins = ["selection"]

# The tests' tensors are tiny. A pool of threads would only take long to start, and then spin on the
# cores that other tests are timed on. This has to be set before a framework is imported.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        names = ["nvtx", *FRAMEWORKS]
        names = [name for name in names if name in REQUIRED] or names
        cases = [pytest.param(name, marks=pytest.mark.contract) for name in names]
        metafunc.parametrize("backend", cases, indirect=True, scope="session")


def pytest_itemcollected(item):
    if "gpu" in getattr(item, "fixturenames", ()):
        item.add_marker(pytest.mark.gpu)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A test of `run` that needs nsys's own events can't be judged if nsys has lost them."""
    try:
        return (yield)
    except Exception:
        captures = Path().glob("**/run-*/*.sqlite") if item.get_closest_marker("nsys") else ()
        if any(map(nsys_lost_the_process, captures)):
            pytest.skip(NSYS_LOST_THE_PROCESS)
        raise


@pytest.fixture(scope="session")
def backend(request):
    return request.param


@pytest.fixture(scope="session")
def gpu(backend, tmp_path_factory):
    """Runs programs on the backend's real GPU, or else on the simulated one."""
    return find_gpu(backend, tmp_path_factory.mktemp("simulated_gpu"))


@pytest.fixture(scope="session", autouse=True)
def _clean_environment():
    ours = [*config.VARIABLES.values(), *config.SHARED_VARIABLES.values()]
    for variable in (*ours, config.CONFIG_VARIABLE, "COLUMNS", *environment.RANK_VARIABLES):
        os.environ.pop(variable, None)
    # Hundreds of tests start a Python, and each would compile the library again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.fixture(scope="session", autouse=True)
def _default_signals_for_jobs():
    """Let the tests' jobs receive signals that pytest ignores, as it does under `nohup pytest &`.

    A child program inherits an ignored signal, but not a handler. With a handler that does nothing,
    pytest still ignores the signal, and its children get the default action.
    """
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture(autouse=True)
def _fresh_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reset()
    yield
    reset()


@pytest.fixture
def said(caplog):
    """A function that gives the warnings so far which hold some words."""
    caplog.set_level(logging.INFO, "xprof_tags")

    def warnings(words=""):
        records = [r for r in caplog.records if r.name == "xprof_tags" and r.levelname == "WARNING"]
        return [record.getMessage() for record in records if words in record.getMessage()]

    return warnings


@pytest.fixture
def cli(capsys):
    """Runs `xprof-tags` in this process, and gives its exit code, output and errors."""
    from xprof_tags.cli import main

    def run(*arguments):
        capsys.readouterr()
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
        return (code, *capsys.readouterr())

    return run


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """A distribution on the path, with a real entry point. Gives the calls that it has had."""
    copy_job("backends/plugin_source", "my_plugin.py")
    info = Path("my_plugin-1.dist-info")
    info.mkdir()
    (info / "METADATA").write_text("Name: my-plugin\nVersion: 1\n")
    points = "mine = my_plugin:Plugin\nbroken = my_plugin:Missing\nwrong = builtins:dict"
    (info / "entry_points.txt").write_text(f"[xprof_tags.backends]\n{points}\n")
    monkeypatch.syspath_prepend(tmp_path)
    yield __import__("my_plugin").calls
    del sys.modules["my_plugin"]


@pytest.fixture
def kit(backend):
    return KITS[backend]()


@pytest.fixture
def ranges():
    """The ranges of the whole test, which must leave none open."""
    with testing.capture() as records:
        yield records
        assert depth() == 0


@pytest.fixture(scope="session")
def real_traces():
    return Path(os.environ["XPROF_TAGS_TEST_TRACES"])


@pytest.fixture
def use_nsys(monkeypatch):
    """A function that puts the nsys of 2022 or 2024 first on PATH, with that release's TMPDIR.

    When a release's last session ends, it deletes the files of every session in TMPDIR, including
    those of other releases that another pytest is still running. The folder is one for each
    release and not for each test, because two sessions of 2022.4 hang unless they share its lock.
    """

    def use(year):
        monkeypatch.setenv("PATH", str(older_nsys(year).parent), prepend=os.pathsep)
        folder = Path(tempfile.gettempdir(), f"xprof-tags-tests-{os.getuid()}-nsys-{year}")
        folder.mkdir(exist_ok=True)
        monkeypatch.setenv("TMPDIR", str(folder))

    return use
