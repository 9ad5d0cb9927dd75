"""Where a Paddle training loop can be observed. That is possible in dynamic mode only."""

from __future__ import annotations

from typing import Any

import paddle
from paddle.io.dataloader import dataloader_iter

from xprof_tags.backend import LoopHooks


class PaddleLoopHooks(LoopHooks):
    update_methods = ("step", "minimize")
    compiler_reads_layer_class = True  # SOT does.

    def __init__(self) -> None:
        self.loaders = [(paddle.io.DataLoader, "__iter__")]
        self.fetches = [
            (dataloader_iter._DataLoaderIterSingleProcess, "__next__"),
            (dataloader_iter._DataLoaderIterMultiProcess, "__next__"),
        ]
        self.layer_calls = [(paddle.nn.Layer, "__call__")]
        self.backward_calls = [
            (paddle.Tensor, "backward"),
            (paddle.autograd, "backward"),
            (paddle, "grad"),
        ]
        self.optimizer_classes = [paddle.optimizer.Optimizer]
        self.optimizer_constructors = [
            (paddle.optimizer.Optimizer, "__init__"),
            (paddle.optimizer.AdamW, "__init__"),  # It doesn't call its base class's.
        ]
        self.update_calls = [(paddle.amp.GradScaler, "step"), (paddle.amp.AmpScaler, "minimize")]

    def starts_workers(self, loader: Any) -> bool:
        return bool(loader.num_workers)

    def keeps_iterator(self, loader: Any) -> bool:
        return True  # Its reading thread refers to it.

    def has_parameters(self, layer: Any) -> bool:
        children = (child for child in layer._sub_layers.values() if child is not None)
        return bool(layer._parameters) or any(map(self.has_parameters, children))

    def is_in_eval_mode(self, layer: Any) -> bool:
        return not layer.training

    def records_gradients(self) -> bool:
        return bool(paddle.is_grad_enabled())

    def is_building_graph(self) -> bool:
        return not paddle.in_dynamic_mode()
