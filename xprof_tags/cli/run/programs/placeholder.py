"""The program that nsys starts in place of the job. nsys records until it exits.

Usage: placeholder.py SOCKET_DESCRIPTOR. It sends its environment to `run`, and waits for the
socket to close. Instead of closing it, `run` may send the job's standard streams, its command, its
environment and the signals that it should ignore. The placeholder then runs the job, and sends back
its pid and later its exit status. Messages are pickles.
"""

import os
import pickle
import signal
import socket
import subprocess
import sys
import threading


def main(link: socket.socket) -> None:
    link.sendall(pickle.dumps(dict(os.environb)))
    streams = socket.recv_fds(link, 1, 3)[1]
    if streams:
        command, environment, ignored_signals = pickle.load(link.makefile("rb"))
        os.environb.clear()
        os.environb.update(environment)
        # nsys resets some ignored signals, such as SIGQUIT. Ignore them again, so the job does too.
        for number in ignored_signals:
            signal.signal(number, signal.SIG_IGN)
        run_job(link, command, streams)


def run_job(link: socket.socket, command: list[bytes], streams: list[int]) -> None:
    for descriptor in (link.fileno(), *streams):
        os.set_inheritable(descriptor, False)
    stdin, stdout, stderr = streams
    try:
        job = subprocess.Popen(command, stdin=stdin, stdout=stdout, stderr=stderr, close_fds=False)
    except OSError as error:
        link.sendall(pickle.dumps(error))
        return
    # The job shares this process group, and the signals sent to the group are meant for the job.
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD}:
        signal.signal(number, signal.SIG_IGN)

    def die_with_run() -> None:
        try:
            link.recv(1)
        finally:
            if job.returncode is None:
                os.killpg(os.getpgrp(), signal.SIGKILL)

    threading.Thread(target=die_with_run, daemon=True).start()
    link.sendall(pickle.dumps(job.pid))
    link.sendall(pickle.dumps(job.wait()))


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])))
