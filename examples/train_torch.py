"""xprof-tags run --steps 10:30 -- python examples/train_torch.py"""

import torch
from torch import nn

from loop import CLASSES, Classifier, main

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
model = nn.Sequential(
    *(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.MaxPool2d(2)),
    *(nn.Conv2d(16, 32, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1)),
    *(nn.Flatten(), nn.Linear(32, CLASSES)),
).to(device)
optimizer = torch.optim.Adam(model.parameters(), 0.01)


def forward(images, labels):
    images, labels = (torch.as_tensor(each, device=device) for each in (images, labels))
    return nn.functional.cross_entropy(model(images), labels)


def backward(loss):
    loss.backward()
    return loss.item()


def update():
    optimizer.step()
    optimizer.zero_grad()


classifier = Classifier(model, forward, backward, update)
if __name__ == "__main__":
    main(classifier)
