"""Fixtures for the tests of automatic tagging."""

import gc

import pytest

from long_runs import report_from_totals
from loops import LOOPS, outline
from support import depth
from xprof_tags import Profiler, analysis


@pytest.fixture(autouse=True)
def _no_earlier_optimizers():
    """A profiler looks for optimizers among all objects, so those of other tests are hidden."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture
def kit(backend):
    return LOOPS[backend]()


class Run:
    """A profiler with automatic tagging."""

    def __init__(self, **settings):
        self.profiler = Profiler(enabled=True, auto_tag=True, **settings)

    def outline(self):
        self.profiler.close()
        assert depth() == 0
        return outline()

    def report(self):
        self.profiler.close()
        assert depth() == 0
        report = analysis.load("xprof_out")
        if report["steps"]:  # A long run would have the same steps, though it has only its totals.
            assert report_from_totals()["steps"]["count"] == report["steps"]["count"]
        return report


@pytest.fixture
def start(said):
    """A function that starts a `Run`. The tagging must not have failed by the end of the test."""
    yield Run
    assert not said("Automatic tagging") + said("closed before")
