"""Leaves out the tests that can't run here, and says why. `conftest.py` loads this plug-in.

A test stays, and fails, if what it lacks is in XPROF_TAGS_TEST_REQUIRE.
"""

import functools
import importlib.util
import os
import re
import shutil
from collections import Counter

import pytest

from support import FRAMEWORKS, OTHER_BACKEND, REQUIRED

LEFT_OUT = pytest.StashKey[Counter]()


@functools.cache
def is_installed(name):
    if name == "nsys":
        return bool(shutil.which("nsys"))
    return name == "nvtx" or bool(importlib.util.find_spec(name))


def backend_of(item):
    return item.callspec.params.get("backend") if hasattr(item, "callspec") else None


def needs(item):
    """The frameworks and tools that a test needs."""
    marked = [name for name in (*FRAMEWORKS, "nsys") if item.get_closest_marker(name)]
    return [name for name in (backend_of(item), *marked) if name in (*FRAMEWORKS, "nsys")]


def reason_to_leave_out(item, is_bare):
    fixtures = set(getattr(item, "fixturenames", ()))
    if backend_of(item) == "nvtx" and fixtures & {"kit", "gpu"}:
        return OTHER_BACKEND
    for name in needs(item):
        if name not in REQUIRED and not is_installed(name):
            return f"{name} isn't installed"
    if item.get_closest_marker("install") and "install" not in REQUIRED:
        return "only `nox -s install` installs things"
    if "real_traces" in fixtures and not os.environ.get("XPROF_TAGS_TEST_TRACES"):
        return "XPROF_TAGS_TEST_TRACES doesn't name a folder of real GPU traces"
    if item.get_closest_marker("slow") and is_bare:
        return "slow, and run by `pytest -m slow`"
    return None


@pytest.hookimpl(trylast=True)  # After `-m` and `-k`, so that only the wanted tests are counted.
def pytest_collection_modifyitems(config, items):
    names_tests = config.args_source is pytest.Config.ArgsSource.ARGS
    is_bare = not (names_tests or config.option.markexpr or config.option.keyword)
    reasons = {item: reason_to_leave_out(item, is_bare) for item in items}
    config.stash[LEFT_OUT] = Counter(filter(None, reasons.values()))
    config.hook.pytest_deselected(items=[item for item in items if reasons[item]])
    items[:] = [item for item in items if not reasons[item]]


def pytest_runtest_setup(item):
    for name in needs(item):
        assert is_installed(name), f"{name} isn't installed"
        if name in FRAMEWORKS:
            importlib.import_module(name)


def skip_reason(report):
    """The reason of a skip, with `importorskip`'s wording changed to match ours."""
    _file, _line, reason = report.longrepr
    missing = re.search(r"could not import .*No module named '(\w+)", reason)
    return f"{missing[1]} isn't installed" if missing else reason.removeprefix("Skipped: ")


def pytest_terminal_summary(terminalreporter, config):
    """Prints one line for each reason. pytest's `-rs` has one for each place."""
    skipped = Counter(map(skip_reason, terminalreporter.stats.get("skipped", [])))
    for verb, reasons in (
        ("left out", config.stash.get(LEFT_OUT, Counter())),
        ("skipped", skipped),
    ):
        for reason, count in reasons.most_common():
            terminalreporter.write_line(f"{verb} {count} test{'s' * (count != 1)}: {reason}")
