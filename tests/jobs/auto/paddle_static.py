"""Trains a static graph for 2 epochs of 3 steps. Usage: paddle_static.py loader|plain|model"""

import json
import sys

import numpy as np
import paddle

from loops import outline
from xprof_tags import Profiler

BATCH = (np.ones((2, 4), "float32"), np.ones((2, 1), "float32"))


class Batches(paddle.io.IterableDataset):
    def __iter__(self):
        return iter([BATCH] * 3)


def with_executor(has_loader):
    x, y = paddle.static.data("x", [None, 4]), paddle.static.data("y", [None, 1])
    loss = paddle.nn.functional.mse_loss(paddle.nn.Linear(4, 1)(x), y)
    for_test = paddle.static.default_main_program().clone()
    paddle.optimizer.Momentum(0.01).minimize(loss)
    place = paddle.CPUPlace()
    executor = paddle.static.Executor(place)
    executor.run(paddle.static.default_startup_program())

    def feeds():
        if not has_loader:
            return [{"x": BATCH[0], "y": BATCH[1]}] * 3
        return paddle.io.DataLoader(Batches(), [x, y], place, return_list=False, batch_size=None)

    for _ in range(2):
        for feed in feeds():
            executor.run(feed=feed, fetch_list=[loss])
        for feed in feeds():
            executor.run(for_test, feed)


def with_model():
    specs = [paddle.static.InputSpec([None, size], name=f"of{size}") for size in (4, 1)]
    model = paddle.Model(paddle.nn.Linear(4, 1), *specs)
    model.prepare(paddle.optimizer.Adam(parameters=model.parameters()), paddle.nn.MSELoss())
    samples = [(BATCH[0][0], BATCH[1][0])] * 3
    dataset = paddle.io.Subset(samples, range(3))
    model.fit(dataset, dataset, epochs=2, verbose=0)


paddle.enable_static()
with Profiler(enabled=True, auto_tag=True):
    with_model() if sys.argv[1] == "model" else with_executor(sys.argv[1] == "loader")
print(json.dumps(outline()))
