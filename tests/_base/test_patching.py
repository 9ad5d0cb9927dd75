"""Wrapping another library's function for a while."""

from types import SimpleNamespace

from xprof_tags._base.patching import wrap


def test_undoing_restores_the_original():
    calls, library = [], SimpleNamespace(start=abs)
    undo = wrap(library, "start", before=lambda: calls.append("ours"))
    assert (library.start(-1), calls) == (1, ["ours"])
    undo()
    assert library.start is abs


def test_undoing_keeps_a_later_patch_and_silences_ours():
    calls, library = [], SimpleNamespace(start=abs)
    undo = wrap(library, "start", before=lambda: calls.append("ours"))
    ours = library.start
    library.start = lambda value: calls.append("theirs") or ours(value)
    undo()
    assert (library.start(-1), calls) == (1, ["theirs"])
