"""Prints the version of NumPy."""

import numpy

print(numpy.__version__)
