"""Prints what it inherited: its open files, and the signals that are ignored or blocked."""

import json
import os
import signal
from contextlib import suppress

files = {}
for descriptor in os.listdir("/proc/self/fd"):
    with suppress(FileNotFoundError):  # The listing's own descriptor is closed by now.
        if int(descriptor) > 2:
            files[descriptor] = os.readlink(f"/proc/self/fd/{descriptor}")
ignored = [number for number in range(1, 32) if signal.getsignal(number) == signal.SIG_IGN]
blocked = sorted(signal.pthread_sigmask(signal.SIG_BLOCK, []))
print(json.dumps({"files": files, "ignored": ignored, "blocked": blocked}))
