"""One annotated training loop, in the style of NVIDIA's DeepLearningExamples.

It imports no framework. Each `train_*.py` beside it gives it a small image classifier.
"""

import argparse
from dataclasses import dataclass
from typing import Any

import numpy as np

from xprof_tags import Profiler, colors

CLASSES, SIZE = 4, 32


@dataclass
class Training:
    """What differs between the frameworks."""

    model: Any
    forward: Any  # (images, labels) -> loss
    backward: Any  # (loss) -> its value
    update: Any


def batches(count, size):
    """Noisy images, with stripes whose width is the class."""
    random = np.random.default_rng(0)
    for _ in range(count):
        labels = random.integers(CLASSES, size=size)
        stripes = np.arange(SIZE) >> labels[:, None] & 1
        noise = random.random((size, 3, SIZE, SIZE), np.float32) - 0.5
        yield (noise + stripes[:, None, None, :]).astype(np.float32), labels


def train(training):
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--layers", action="store_true", help="also tag each layer")
    args = parser.parse_args()

    prof = Profiler()
    if args.layers:
        prof.annotate_layers(training.model)
    for epoch in range(args.epochs):
        losses = []
        for step, (images, labels) in prof.steps(batches(20, args.batch_size)):
            with prof.profile_tag(step, "forward", colors.BLUE1):
                loss = training.forward(images, labels)
            with prof.profile_tag(step, "backward", colors.MAGENTA):
                losses.append(training.backward(loss))
            with prof.profile_tag(step, "optimizer", colors.GREEN1):
                training.update()
        print(f"epoch {epoch}: loss {np.mean(losses):.3f}")
