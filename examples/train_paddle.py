"""xprof-tags run --steps 10:30 -- python examples/train_paddle.py"""

import numpy.random  # noqa: F401 (after Paddle 2.6 has loaded, this import crashes)
import paddle
from paddle import nn

from loop import CLASSES, Classifier, main

paddle.seed(0)
model = nn.Sequential(
    *(nn.Conv2D(3, 16, 3), nn.ReLU(), nn.MaxPool2D(2)),
    *(nn.Conv2D(16, 32, 3), nn.ReLU(), nn.AdaptiveAvgPool2D(1)),
    *(nn.Flatten(), nn.Linear(32, CLASSES)),
)
optimizer = paddle.optimizer.Adam(0.01, parameters=model.parameters())


def forward(images, labels):
    return nn.functional.cross_entropy(model(paddle.to_tensor(images)), paddle.to_tensor(labels))


def backward(loss):
    loss.backward()
    return float(loss)


def update():
    optimizer.step()
    optimizer.clear_grad()


classifier = Classifier(model, forward, backward, update)
if __name__ == "__main__":
    main(classifier)
