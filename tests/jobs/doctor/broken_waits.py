"""Runs the doctor's GPU-bound check on a library with a planted fault: its waits don't wait."""

import tempfile

from xprof_tags.cli.doctor.gpu import probe, timing
from xprof_tags_mxnet import MXNetBackend

MXNetBackend.synchronize = lambda self: None
timing.LOOPS = timing.LOOPS[:1]
timing._FORWARD_MS = 25  # The error then dwarfs a busy machine's noise.
with tempfile.TemporaryDirectory() as folder:
    for result in probe.check("mxnet", folder):
        print(*result.lines, sep="\n")
