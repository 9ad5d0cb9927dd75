"""Under nsys, starts the job on the streams of `run`, and tells it the pid and the exit code.

It is run as a file, with only the standard library at hand.
"""

import os
import socket
import subprocess
import sys

if __name__ == "__main__":
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(sys.argv[1])
        given, out, errors = socket.recv_fds(link, 1, 3)[1]
        try:
            job = subprocess.Popen(
                sys.argv[2:], stdin=given, stdout=out, stderr=errors, start_new_session=True
            )
        except OSError as error:
            os.write(errors, f"xprof-tags: {sys.argv[2]}: {error.strerror}.\n".encode())
            link.sendall(b"%d\n126\n" % os.getpid())
        else:
            link.sendall(b"%d\n" % job.pid)
            link.sendall(b"%d\n" % job.wait())
