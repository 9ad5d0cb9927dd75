"""Tags the same GPU work without `sync` and with it. Usage: MS"""

import sys

import device

import xprof_tags

ms = int(sys.argv[1])
device.initialize()
for sync in (False, True):
    with xprof_tags.Profiler(enabled=True, sync=sync) as prof:
        prof.start()
        device.work(ms)  # It belongs to no tag, so `sync` must wait for it before the next begins.
        with prof.range(f"nothing, sync={sync}"):
            pass
        with prof.range(f"work, sync={sync}"):
            device.work(ms)
    device.wait()
