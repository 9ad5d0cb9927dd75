"""Writes a trace with PyTorch's own profiler, for `report.py`. Usage: PATH STEPS"""

import sys

import torch
from torch.profiler import profile, record_function

torch.set_num_threads(1)
layers = [torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU()) for _ in range(20)]
model = torch.nn.Sequential(*layers)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

with profile() as prof:
    for step in range(int(sys.argv[2])):
        with record_function(f"ProfilerStep#{step}"):
            with record_function("data"):
                batch = torch.randn(4, 8)
            with record_function("forward"):
                loss = model(batch).sum()
            with record_function("backward"):
                loss.backward()
            with record_function("optimizer"):
                optimizer.step()
                optimizer.zero_grad()
prof.export_chrome_trace(sys.argv[1])
