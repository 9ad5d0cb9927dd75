"""Where a training loop can be observed, with Gluon or with the Module API of MXNet 1."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import mxnet
from mxnet import gluon
from mxnet.gluon.data import dataloader

from xprof_tags.backend import Backend, LoopHooks


class MXNetLoopHooks(LoopHooks):
    update_methods = ("step", "update")

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.loaders = [(dataloader.DataLoader, "__iter__"), (mxnet.io.DataIter, "__iter__")]
        self.fetches = [(dataloader._MultiWorkerIter, "__next__")]
        self.fetches += [(mxnet.io.DataIter, "__next__"), (mxnet.io.DataIter, "next")]
        # On MXNet 2, a hybridized block never reaches `Block.__call__`, and `@use_np` gives a class
        # a copy of the method that it has inherited.
        blocks = _with_subclasses(gluon.Block)
        self.layer_calls = [(block, "__call__") for block in blocks if "__call__" in vars(block)]
        self.backward_calls = [
            (mxnet.nd.NDArray, "backward"),
            (mxnet.autograd, "backward"),
            (mxnet.autograd, "grad"),
        ]
        name = "save_parameters"
        self.saves = [(mxnet.nd, "save"), *((each, name) for each in blocks if name in vars(each))]
        # `as_in_context` and `split_and_load` end here.
        self.copy_calls = [(mxnet.nd.NDArray, "copyto"), (mxnet.np.ndarray, "copyto")]
        self.optimizer_classes = [gluon.Trainer]
        self.optimizer_constructors = [(gluon.Trainer, "__init__")]
        if hasattr(mxnet, "module"):
            modules = _with_subclasses(mxnet.module.BaseModule)[1:]
            self.graph_calls = [(module, "forward") for module in modules]
            self.backward_calls += [(module, "backward") for module in modules]
            self.optimizer_constructors += [(module, "init_optimizer") for module in modules]
            self.update_calls = [(module, "update") for module in modules]

    def graph_kind(self, runner: Any, /, *args: Any, **kwargs: Any) -> str:
        is_train = args[1] if len(args) > 1 else kwargs.get("is_train")
        return "forward" if (runner.for_training if is_train is None else is_train) else "inference"

    def copies_to_device(self, tensor: Any, method: str, arguments: Sequence[object]) -> bool:
        return any(map(_is_on_a_gpu, arguments)) and not _is_on_a_gpu(tensor)

    def batch_size(self, loader: Any) -> int | None:
        return getattr(getattr(loader, "_batch_sampler", None), "_batch_size", None) or getattr(
            loader, "batch_size", None
        )

    def keeps_iterator(self, loader: Any) -> bool:
        return isinstance(loader, mxnet.io.DataIter)  # It is its own iterator.

    def has_parameters(self, layer: Any) -> bool:
        # MXNet 1 keeps a parameter in `_params` alone unless it is also an attribute.
        if layer._reg_params or getattr(getattr(layer, "_params", None), "_params", None):
            return True
        return any(map(self.has_parameters, (self._backend.children(layer) or {}).values()))

    def records_gradients(self) -> bool:
        return bool(mxnet.autograd.is_recording())

    def has_disabled_gradients(self) -> bool:
        return False  # They are off by default, also while a training batch is fetched.


def _is_on_a_gpu(array_or_place: Any) -> bool:
    place = array_or_place
    if isinstance(place, mxnet.nd.NDArray):
        place = place.device if hasattr(mxnet, "device") else place.context
    return getattr(place, "device_type", None) == "gpu"


def _with_subclasses(base: type) -> list[type]:
    children: list[type] = base.__subclasses__()
    return [base, *(each for child in children for each in _with_subclasses(child))]
