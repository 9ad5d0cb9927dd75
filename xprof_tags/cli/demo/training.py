"""The demo: one annotated loop, which trains a small classifier on any framework."""

from __future__ import annotations

import importlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.random import default_rng  # Importing this after Paddle 2.6 crashes the process.

from xprof_tags import ConfigError, Profiler, colors
from xprof_tags._settings import config, registry

FEATURES, HIDDEN, CLASSES, BATCH, STEPS, LEARNING_RATE = 256, 512, 10, 256, 60, 0.3


class Model(Protocol):
    """A two-layer classifier. Each backend has its own, in its `demo` module."""

    def forward(self, inputs: Any) -> Any: ...
    def loss(self, logits: Any, labels: Any) -> Any: ...
    def backward(self, loss: Any) -> float: ...
    def update(self) -> None: ...


def train(model: Model, prof: Profiler) -> list[float]:
    losses = []
    for step, (inputs, labels) in prof.steps(batches()):
        with prof.profile_tag(step, "forward", colors.BLUE1):
            logits = model.forward(inputs)
            with prof.range("loss", colors.CYAN):
                loss = model.loss(logits, labels)
        with prof.profile_tag(step, "backward", colors.MAGENTA):
            losses.append(model.backward(loss))
        with prof.profile_tag(step, "optimizer", colors.GREEN1):
            model.update()
    return losses


def batches() -> Iterator[tuple[Any, Any]]:
    """Points scattered around one centre for each class."""
    random = default_rng(0)
    centres = random.normal(0, 0.06, (CLASSES, FEATURES))
    for _ in range(STEPS):
        labels = random.integers(CLASSES, size=BATCH)
        noise = random.random((BATCH, FEATURES), np.float32) - 0.5
        yield (centres[labels] + 2 * noise).astype(np.float32), labels


class NumpyModel:
    def __init__(self, sizes: tuple[int, int, int], learning_rate: float) -> None:
        random = default_rng(1)
        shapes = (sizes[:2], sizes[1:])
        self.weights = [random.normal(0, s[0] ** -0.5, s).astype(np.float32) for s in shapes]
        self.learning_rate = learning_rate

    def forward(self, inputs: Any) -> Any:
        self.inputs, self.hidden = inputs, np.maximum(inputs @ self.weights[0], 0)
        return self.hidden @ self.weights[1]

    def loss(self, logits: Any, labels: Any) -> Any:
        exponentials = np.exp(logits - logits.max(1, keepdims=True))
        probabilities = exponentials / exponentials.sum(1, keepdims=True)
        one_hot = np.eye(logits.shape[1], dtype=np.float32)[labels]
        self.error = (probabilities - one_hot) / len(labels)
        return -np.log((probabilities * one_hot).sum(1)).mean()

    def backward(self, loss: Any) -> float:
        hidden_error = self.error @ self.weights[1].T * (self.hidden > 0)
        self.gradients = [self.inputs.T @ hidden_error, self.hidden.T @ self.error]
        return float(loss)

    def update(self) -> None:
        for weight, gradient in zip(self.weights, self.gradients, strict=True):
            weight -= self.learning_rate * gradient


def make_model(backend: str) -> Model:
    model_class = NumpyModel
    if backend in registry.FRAMEWORKS:
        package = registry.FRAMEWORKS[backend].partition(":")[0]
        model_class = importlib.import_module(f"{package}.demo").Model
    return model_class((FEATURES, HIDDEN, CLASSES), LEARNING_RATE)


def run(backend: str | None) -> tuple[str, Path]:
    """Train and record. Returns a line on how it went, and the folder with the trace."""
    settings, _ = config.resolve({"backend": backend}, "--backend")
    backend = settings.backend
    if backend == "auto":
        backend = next(filter(registry.is_installed, registry.FRAMEWORKS), registry.NO_FRAMEWORK)
    try:
        os.makedirs(settings.output_dir, exist_ok=True)
        folder = tempfile.mkdtemp(prefix="demo-", dir=settings.output_dir)
    except OSError as error:
        raise ConfigError(f"output_dir {settings.output_dir}: {error.strerror}.") from None
    with Profiler(
        enabled=True,
        start_step=10,
        stop_step=STEPS,
        backend=backend,
        record="trace",
        output_dir=folder,
        ranks="all",
        sync=True,
    ) as prof:
        losses = train(make_model(backend), prof)
    library = backend if backend in registry.FRAMEWORKS else "NumPy"
    return (
        f"Trained {STEPS} steps with {library}: the loss went from {losses[0]:.2f} to "
        f"{losses[-1]:.2f}.",
        Path(folder),
    )
