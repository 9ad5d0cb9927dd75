"""Where a PyTorch training loop can be observed.

torch's global hooks aren't used. Those on modules make `torch.compile` warn, and those on
optimizers are compiled away, and are skipped after an exception.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import torch
from torch.utils.data import dataloader

from xprof_tags.backend import LoopHooks

F = TypeVar("F", bound=Callable[..., Any])


class _Engine(torch._C._ImperativeEngine):  # type: ignore[misc]
    """Autograd's engine, in a class whose methods can be wrapped. All instances are one engine."""

    run_backward = torch._C._ImperativeEngine.run_backward


class TorchLoopHooks(LoopHooks):
    def __init__(self) -> None:
        self.loaders = [(dataloader.DataLoader, "__iter__")]
        self.fetches = [(dataloader._BaseDataLoaderIter, "__next__")]
        self.layer_calls = [(torch.nn.Module, "__call__")]
        # `backward` and `grad` both end here, and Megatron calls it directly. Dynamo and tensor
        # subclasses know those two by their identity, so they must stay as they are.
        self.replacements = [(torch.autograd.Variable, "_execution_engine", _Engine())]
        self.backward_calls = [(_Engine, "run_backward")]
        self.saves = [(torch.serialization, "_save")]  # A script may have imported `save` by name.
        self.optimizer_classes = [torch.optim.Optimizer]
        # This also runs when an optimizer is unpickled or copied.
        self.optimizer_constructors = [(torch.optim.Optimizer, "_patch_step_function")]
        self.update_calls = [(torch.amp.GradScaler, "step")]
        if torch.version.cuda or torch.version.hip:
            self.copy_calls = [(torch.Tensor, "to"), (torch.Tensor, "cuda")]

    def copies_to_device(self, tensor: Any, method: str, arguments: Sequence[object]) -> bool:
        return bool(tensor.is_cpu) and (method == "cuda" or any(map(_names_a_gpu, arguments)))

    def starts_workers(self, loader: Any) -> bool:
        return bool(loader.num_workers)

    def batch_size(self, loader: Any) -> int | None:
        return getattr(loader.batch_sampler, "batch_size", None)

    def keeps_iterator(self, loader: Any) -> bool:
        return bool(loader.persistent_workers)

    def has_parameters(self, layer: Any) -> bool:
        # The class's own `parameters` may have been overridden to mean something else.
        # A parameter that is turned off, as by `affine=False`, is registered as None.
        modules = torch.nn.Module.modules(layer)
        return any(each is not None for module in modules for each in module._parameters.values())

    def is_in_eval_mode(self, layer: Any) -> bool:
        return not getattr(layer, "training", True)  # A frozen ScriptModule has no mode.

    def records_gradients(self) -> bool:
        return bool(torch.is_grad_enabled())

    def is_building_graph(self) -> bool:
        # The second is `TracingContext.try_get()`, which raises and catches an error each time.
        return torch._C._is_tracing() or vars(torch._guards._TLS).get("tracing_context") is not None

    def hide_from_compiler(self, function: F, *, with_callees: bool) -> F:
        # `torch.compiler.disable` would import Dynamo, which takes seconds, and would break the
        # graph of a caller.
        frames = torch._C._dynamo.eval_frame
        if hasattr(frames, "set_code_exec_strategy"):
            actions = frames._FrameAction
            for_callees = actions.SKIP if with_callees else actions.DEFAULT
            strategy = frames._FrameExecStrategy(actions.SKIP, for_callees)
            frames.set_code_exec_strategy(function.__code__, strategy)
        else:  # Older releases can only skip the function's own frame.
            function = _with_dynamo_off(function) if with_callees else function
            frames.skip_code(function.__code__)
        return function

    def has_compiled_code(self) -> bool:
        compiler = sys.modules.get("torch._dynamo.convert_frame")
        return bool(compiler and compiler.output_codes.seen)


def _names_a_gpu(argument: Any) -> bool:
    if isinstance(argument, torch.Tensor):
        return bool(argument.is_cuda)
    return type(argument) is int or (
        isinstance(argument, str | torch.device) and str(argument).startswith("cuda")
    )


def _with_dynamo_off(function: F) -> F:
    set_eval_frame = torch._C._dynamo.eval_frame.set_eval_frame

    def call_with_dynamo_off(*args: Any) -> Any:
        callback = set_eval_frame(None)
        try:
            return function(*args)
        finally:
            set_eval_frame(callback)

    return cast(F, call_with_dynamo_off)
