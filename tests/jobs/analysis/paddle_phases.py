"""Trains under Paddle's own profiler, with no annotations. Usage: PATH"""

import sys

import numpy as np
import paddle
from paddle import profiler


class Samples(paddle.io.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return np.ones(4, "float32")


model = paddle.nn.Sequential(paddle.nn.Linear(4, 4), paddle.nn.ReLU())
optimizer = paddle.optimizer.SGD(parameters=model.parameters())
prof = profiler.Profiler(targets=[profiler.ProfilerTarget.CPU], on_trace_ready=lambda _: None)
prof.start()
for batch in paddle.io.DataLoader(Samples(), batch_size=2):
    model(batch).sum().backward()
    optimizer.step()
    optimizer.clear_grad()
    prof.step()
prof.stop()
prof.export(sys.argv[1])
