"""The demo's model in MXNet."""

from __future__ import annotations

from typing import Any

import mxnet
from mxnet import autograd, gluon

from xprof_tags_mxnet import _VERSION_2

_array = mxnet.np.array if _VERSION_2 else mxnet.nd.array


class Model:
    def __init__(self, sizes: tuple[int, int, int], learning_rate: float) -> None:
        self.net = gluon.nn.Sequential()
        self.net.add(gluon.nn.Dense(sizes[1], activation="relu"), gluon.nn.Dense(sizes[2]))
        self.net.initialize(mxnet.init.Xavier())
        self.criterion = gluon.loss.SoftmaxCrossEntropyLoss()
        options = {"learning_rate": learning_rate}
        self.trainer = gluon.Trainer(self.net.collect_params(), "sgd", options)

    def forward(self, inputs: Any) -> Any:
        with autograd.record():
            return self.net(_array(inputs))

    def loss(self, logits: Any, labels: Any) -> Any:
        with autograd.record():
            return self.criterion(logits, _array(labels, dtype="float32")).mean()

    def backward(self, loss: Any) -> float:
        loss.backward()
        return float(loss.asnumpy().item())

    def update(self) -> None:
        self.trainer.step(1)
