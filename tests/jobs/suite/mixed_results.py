"""Tests with every kind of result, which test_support.py runs to read the summary."""

import pytest


@pytest.fixture
def broken():
    raise RuntimeError("the fixture broke")


def test_passes():
    pass


def test_fails():
    pytest.fail("the test failed")


def test_has_an_error(broken):
    pass


@pytest.mark.parametrize("case", range(2))
def test_skips_itself(case):
    pytest.skip("a shared reason")


@pytest.mark.skip(reason="a shared reason")
def test_is_marked_to_skip():
    pass


def test_needs_a_library():
    pytest.importorskip("no_such_library.part")


@pytest.mark.nsys
def test_needs_a_tool():
    pytest.fail("there is no nsys to run this with")


@pytest.mark.slow
def test_is_slow():
    pass
