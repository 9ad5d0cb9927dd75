"""Passes on the signals that reached `run` but not the job.

Usage: forward_signals.py JOB_PID. Each byte of the standard input is a signal that `run` got.
This process shares the process group of `run` and has every signal blocked, so a signal that was
sent to the whole group is pending here.
"""

import os
import signal
import sys
import time
from contextlib import suppress

#: Slurm and systemd signal a job's processes one by one, so ours may come after that of `run`.
_GRACE_SECONDS = 0.1


def was_sent_to_group(number: int) -> bool:
    if number not in signal.sigpending():
        time.sleep(_GRACE_SECONDS)
    if number not in signal.sigpending():
        return False
    signal.sigwait([number])  # Clear it for the next time.
    return True


def main(job: int) -> None:
    while received := os.read(0, 1):
        number = received[0]
        if number == signal.SIGTSTP:  # `run` catches this only where it stops the job itself.
            continue
        if not was_sent_to_group(number):
            os.kill(job, number)
        elif (group := os.getpgid(job)) != os.getpgrp():  # as when the job is `timeout`
            os.killpg(group, number)
    # `run` ends this process before it closes the pipe, unless `run` itself was killed.
    os.kill(job, signal.SIGKILL)


if __name__ == "__main__":
    with suppress(ProcessLookupError):
        main(int(sys.argv[1]))
