"""A loop with a different torch operator in each tag."""

import torch

import xprof_tags

matrix = torch.rand(200, 200)
prof = xprof_tags.Profiler()
for _ in prof.steps(range(8)):
    with prof.range("multiply"):
        torch.mm(matrix, matrix)
    with prof.range("sort"):
        matrix.sort()
