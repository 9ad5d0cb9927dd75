"""The palette, bad colours and automatic ones."""

import numpy as np
import pytest

import xprof_tags
from support import Hostile, job
from xprof_tags import Profiler, colors
from xprof_tags.testing import capture


@pytest.mark.parametrize("bad", ["pink", "#12345", "#+12345", -1, 2**32, True, 1.5, [], Hostile()])
def test_a_bad_colour_warns_once_and_is_dropped(bad, said):
    with capture() as records:
        for name in "ab":
            with xprof_tags.range(name, bad):
                pass
    assert [record.color for record in records] == [None, None]
    assert len(said("is not a colour")) == 1


def test_automatic_colours_are_the_same_in_every_process_and_step():
    elsewhere = job("palette/automatic_color", "Iter-3-conv{name=a}").stdout
    assert int(elsewhere) == colors.for_name("conv")
    assert len({colors.for_name(n) for n in range(200)}) == 11
    with capture() as records:
        prof = Profiler(auto_color=True)
        with prof.profile_tag(1, "conv"), prof.range("given", np.uint32(0x80123456)):
            pass
    assert [record.color for record in records] == [colors.for_name("conv"), 0x123456]


@pytest.mark.mxnet
def test_the_palette_is_mxnets():
    theirs = vars(pytest.importorskip("mxnet.cuda.nvtx", reason="MXNet 1 has no palette"))
    assert {name: theirs[name] for name in colors._PALETTE} == colors._PALETTE
