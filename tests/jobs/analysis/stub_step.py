"""The loop ends while torch.profiler is still active. It writes stub.json."""

import torch
from torch.profiler import profile, record_function, schedule

net = torch.nn.Linear(4, 1)
plan = schedule(wait=1, warmup=1, active=5)
with profile(schedule=plan, on_trace_ready=lambda p: p.export_chrome_trace("stub.json")) as p:
    for x in torch.ones(5, 4):
        with record_function("forward"):
            loss = net(x).sum()
        loss.backward()
        p.step()
