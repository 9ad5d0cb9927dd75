"""The demo's model in PaddlePaddle."""

from __future__ import annotations

from typing import Any

import paddle
from paddle import nn


class Model:
    def __init__(self, sizes: tuple[int, int, int], learning_rate: float) -> None:
        self.net = nn.Sequential(nn.Linear(*sizes[:2]), nn.ReLU(), nn.Linear(*sizes[1:]))
        self.optimizer = paddle.optimizer.SGD(learning_rate, self.net.parameters())

    def forward(self, inputs: Any) -> Any:
        return self.net(paddle.to_tensor(inputs))

    def loss(self, logits: Any, labels: Any) -> Any:
        return nn.functional.cross_entropy(logits, paddle.to_tensor(labels))

    def backward(self, loss: Any) -> float:
        loss.backward()
        return float(loss)

    def update(self) -> None:
        self.optimizer.step()
        self.optimizer.clear_grad()
