"""Stands in for a framework whose import ends in a segmentation fault."""

import os
import signal

os.kill(os.getpid(), signal.SIGSEGV)
