"""`xprof-tags demo`."""

import sys

from support import counts, run
from xprof_tags import analysis


def test_the_demo_trains_and_reports(backend):
    out = run(sys.executable, "-m", "xprof_tags", "demo", "--backend", backend).stdout
    before, after = out.split("the loss went from ")[1].split(".\n")[0].split(" to ")
    assert float(after) < float(before)
    report = analysis.load(out.split("The trace is ")[1].strip())
    assert report["ranks"][0]["backend"] == backend
    assert counts(report) == dict.fromkeys(
        ["data", "forward", "forward/loss", "backward", "optimizer"], 50
    )
