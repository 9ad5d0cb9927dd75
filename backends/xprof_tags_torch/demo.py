"""The demo's model in PyTorch."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn


class Model:
    def __init__(self, sizes: tuple[int, int, int], learning_rate: float) -> None:
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        layers = nn.Linear(*sizes[:2]), nn.ReLU(), nn.Linear(*sizes[1:])
        self.net = nn.Sequential(*layers).to(self.device)
        self.optimizer = torch.optim.SGD(self.net.parameters(), learning_rate)

    def forward(self, inputs: Any) -> Any:
        return self.net(torch.as_tensor(inputs, device=self.device))

    def loss(self, logits: Any, labels: Any) -> Any:
        return nn.functional.cross_entropy(logits, torch.as_tensor(labels, device=self.device))

    def backward(self, loss: Any) -> float:
        loss.backward()
        return float(loss.detach())

    def update(self) -> None:
        self.optimizer.step()
        self.optimizer.zero_grad()
