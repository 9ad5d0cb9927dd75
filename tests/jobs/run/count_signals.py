"""Prints its pid, then the name of each signal that it gets. It exits with 40 on SIGUSR2.

With `--terminal`, it first reads a line and says what it has of the terminal. With `--child`, it
also starts a child, and prints that pid too. With `--own-group`, it leaves its process group.
"""

import os
import signal
import subprocess
import sys

# The pipe gets a byte for each delivery, whereas a Python handler may run once for two.
received, wakeup = os.pipe()
os.set_blocking(wakeup, False)
signal.set_wakeup_fd(wakeup)
for name in ("INT", "TERM", "HUP", "QUIT", "ALRM", "USR1", "USR2"):
    signal.signal(signal.Signals[f"SIG{name}"], lambda *_: None)

if "--terminal" in sys.argv:
    print("got", input(), [os.isatty(stream) for stream in range(3)], flush=True)
    with open("/dev/tty") as terminal:
        print("foreground", os.tcgetpgrp(terminal.fileno()) == os.getpgrp(), flush=True)
if "--own-group" in sys.argv:
    os.setpgid(0, 0)
pids = [os.getpid()]
if "--child" in sys.argv:
    pids.append(subprocess.Popen(["sleep", "300"]).pid)
print("ready", *pids, flush=True)

while (number := os.read(received, 1)[0]) != signal.SIGUSR2:
    print(signal.Signals(number).name, flush=True)
sys.exit(40)
