"""Where a Paddle training loop can be observed, in dynamic mode and with a static graph."""

from __future__ import annotations

from typing import Any

import paddle
from paddle.distributed.fleet.meta_optimizers import dygraph_optimizer
from paddle.distributed.fleet.meta_parallel.sharding import group_sharded_optimizer_stage2
from paddle.io.dataloader import dataloader_iter
from paddle.jit.dy2static.program_translator import StaticFunction

from xprof_tags.backend import LoopHooks
from xprof_tags_paddle import programs


class PaddleLoopHooks(LoopHooks):
    # An optimizer that wraps another, as for sharding, may call only the last of these.
    update_methods = ("step", "minimize", "_apply_optimize")
    compiler_reads_layer_class = True  # SOT does.

    def __init__(self) -> None:
        self.loaders = [(paddle.io.DataLoader, "__iter__")]
        self.fetches = [
            (dataloader_iter._DataLoaderIterSingleProcess, "__next__"),
            (dataloader_iter._DataLoaderIterMultiProcess, "__next__"),
        ]
        self.layer_calls = [(paddle.nn.Layer, "__call__")]
        self.graph_calls = [(paddle.static.Executor, "run"), (StaticFunction, "__call__")]
        self.backward_calls = [
            (paddle.Tensor, "backward"),
            (paddle.autograd, "backward"),
            (paddle, "grad"),
        ]
        self.saves = [(paddle, "save"), (paddle.static, "save")]
        # Paddle keeps an instance of the base class itself, which is no sign of training.
        self.optimizer_classes = paddle.optimizer.Optimizer.__subclasses__()
        self.optimizer_constructors = [
            (paddle.optimizer.Optimizer, "__init__"),
            (paddle.optimizer.AdamW, "__init__"),  # It doesn't call its base class's.
        ]
        self.update_calls = [(paddle.amp.GradScaler, "step"), (paddle.amp.AmpScaler, "minimize")]
        # These also exchange gradients and parameters with the other ranks.
        sharding = dygraph_optimizer.dygraph_sharding_optimizer
        self.update_calls += [
            (dygraph_optimizer.HybridParallelOptimizer, "step"),
            (sharding.DygraphShardingOptimizer, "step"),
            (sharding.DygraphShardingOptimizerV2, "step"),
            (group_sharded_optimizer_stage2.GroupShardedOptimizerStage2, "step"),
        ]

    def graph_kind(self, runner: Any, /, *args: Any, **kwargs: Any) -> str | None:
        if isinstance(runner, StaticFunction):
            return programs.kind_of_call(runner)
        return programs.kind_of_run(*args, **kwargs)

    def starts_workers(self, loader: Any) -> bool:
        return bool(loader.num_workers)

    def batch_size(self, loader: Any) -> int | None:
        return getattr(loader.batch_sampler, "batch_size", None)

    def keeps_iterator(self, loader: Any) -> bool:
        return True  # Its reading thread refers to it.

    def has_parameters(self, layer: Any) -> bool:
        children = (child for child in layer._sub_layers.values() if child is not None)
        return bool(layer._parameters) or any(map(self.has_parameters, children))

    def is_in_eval_mode(self, layer: Any) -> bool:
        return not layer.training

    def records_gradients(self) -> bool:
        return bool(paddle.is_grad_enabled())

    def has_disabled_gradients(self) -> bool:
        return paddle.in_dynamic_mode() and not self.records_gradients()

    def is_building_graph(self) -> bool:
        return not paddle.in_dynamic_mode()
