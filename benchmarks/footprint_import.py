"""Prints the seconds that one import takes, for footprint.py. Usage: MODULE"""

import sys
import time

began = time.perf_counter()
__import__(sys.argv[1])  # Not importlib, whose own import is part of what is measured.
print("is", time.perf_counter() - began)
