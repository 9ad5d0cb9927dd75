"""Says what a static program or a `to_static` function does, for `LoopHooks.graph_kind`."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Callable
from types import FunctionType
from typing import Any

import paddle

#: The operators that update parameters. Others are named after one, such as `merged_adam_`.
_OPTIMIZERS = {
    *("sgd", "asgd", "dpsgd", "momentum", "adam", "adamw", "adamax", "nadam", "radam", "lamb"),
    *("adagrad", "adadelta", "rmsprop", "rprop", "ftrl"),
}
#: What was found in each living program and function, by its id.
_kinds: dict[int, str | None] = {}


def kind_of_run(program: Any = None, feed: Any = None, *args: Any, **kwargs: Any) -> str | None:
    """Takes the arguments of `Executor.run`."""
    program = paddle.static.default_main_program() if program is None else program
    program = getattr(program, "_program", program)  # A CompiledProgram holds one.
    # A program that neither learns nor is given data sets the parameters, or saves them.
    return _remembered(program, _kind_of_program) or ("inference" if feed else None)


def kind_of_call(function: Any) -> str:
    kind = _remembered(function, _kind_of_function)
    return kind or ("forward" if paddle.is_grad_enabled() else "inference")


def _remembered(graph: Any, find_kind: Callable[[Any], str | None]) -> str | None:
    if (key := id(graph)) not in _kinds:
        _kinds[key] = find_kind(graph)
        weakref.finalize(graph, _kinds.pop, key, None)
    return _kinds[key]


def _kind_of_program(program: Any) -> str | None:
    for block in getattr(program, "blocks", ()):
        for operator in block.ops:
            # Paddle 3 has `pd_op.adam_` where Paddle 2 has `adam`.
            name = operator.type if hasattr(operator, "type") else operator.name()
            words = name.rpartition(".")[2].split("_")
            if _OPTIMIZERS.intersection(words) and "init" not in words:
                return "iteration"
    return None


def _kind_of_function(function: Any) -> str | None:
    """No call can be seen while it runs, so this goes by the names in its code and its helpers'."""
    owner = getattr(function, "class_instance", None) or getattr(function, "_class_instance", None)
    names: set[str] = set()
    waiting = [function.dygraph_function]
    while waiting:
        method = waiting.pop()
        plain = inspect.unwrap(getattr(method, "__func__", method))
        if type(plain) is FunctionType and not plain.__module__.startswith("paddle."):
            for name in set(plain.__code__.co_names) - names:
                names.add(name)
                helpers = (plain.__globals__.get(name), inspect.getattr_static(owner, name, None))
                waiting += [helper for helper in helpers if type(helper) is FunctionType]
    if "backward" not in names:
        return None
    return "iteration" if names & {"step", "minimize"} else "gradients"
