"""Stands in for a framework whose import can't find a CUDA library."""

raise OSError("libcudart.so.11.0: no such file")
