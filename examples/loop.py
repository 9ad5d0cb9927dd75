"""One annotated training loop, in the style of NVIDIA's DeepLearningExamples.

XPROF_TAGS_BACKEND=torch xprof-tags run --steps 10:30 -- python examples/loop.py

It imports no framework itself. The backend's `train_*.py` gives it a small image classifier.
"""

import argparse
import importlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.random  # Once Paddle 2.6 has loaded, this import crashes.

from xprof_tags import Profiler, colors

CLASSES, SIZE = 4, 32


@dataclass
class Classifier:
    """What differs between the frameworks."""

    network: Any
    forward: Any  # (images, labels) -> loss
    backward: Any  # (loss) -> its value
    update: Any


def batches(size):
    """Noisy images, with stripes whose width is the class."""
    random = np.random.default_rng(0)
    while True:
        labels = random.integers(CLASSES, size=size)
        stripes = np.arange(SIZE) >> labels[:, None] & 1
        noise = random.random((size, 3, SIZE, SIZE), np.float32) - 0.5
        yield (noise + stripes[:, None, None, :]).astype(np.float32), labels


def train(prof, model, loader):
    losses = []
    for step in range(40):
        if prof.profile_setup(step):  # True once the profiled steps are over
            break
        with prof.range("data"):
            images, labels = next(loader)
        with prof.profile_tag(step, "forward", colors.BLUE1):
            loss = model.forward(images, labels)
        with prof.profile_tag(step, "backward", colors.MAGENTA):
            losses.append(model.backward(loss))
        with prof.profile_tag(step, "optimizer", colors.GREEN1):
            model.update()
    return losses


def main(model=None):
    parser = argparse.ArgumentParser()
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--layers", action="store_true", help="also tag each layer")
    args = parser.parse_args()

    prof = Profiler()
    if model is None:
        if prof.backend not in ("torch", "paddle", "mxnet"):
            parser.error("set XPROF_TAGS_BACKEND to torch, paddle or mxnet")
        model = importlib.import_module(f"train_{prof.backend}").classifier
    if args.layers:
        prof.annotate_layers(model.network)
    losses = train(prof, model, batches(args.batch_size))
    print(f"loss {np.mean(losses[:5]):.3f} at first, and loss {np.mean(losses[-5:]):.3f} at last")


if __name__ == "__main__":
    main()
