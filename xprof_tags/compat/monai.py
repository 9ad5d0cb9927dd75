"""In place of `monai.utils.Range` and `monai.transforms.nvtx`. MONAI needn't be installed."""

from __future__ import annotations

import inspect
from collections import Counter
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import xprof_tags
from xprof_tags import _compilers, _registry
from xprof_tags._router import ROUTER
from xprof_tags._stack import pop, skip

__all__ = ["Mark", "Range", "RangePop", "RangePush"]

T = TypeVar("T")


class Range:
    """A decorator and a context manager, which names its ranges as MONAI's does."""

    #: How often each default name has been given. From the second time, it gets a number.
    name_counter: ClassVar[Counter[str]] = Counter()

    def __init__(
        self,
        name: str | None = None,
        methods: str | tuple[str, ...] | None = None,
        append_method_name: bool | None = None,
        recursive: bool = False,
    ) -> None:
        if callable(name):  # Paddle's converter tries that for a decorator, and needs an error.
            raise TypeError("Range takes a name. As a decorator, write @Range().")
        self.name = name
        self.methods = methods
        self.append_method_name = append_method_name
        self.recursive = recursive

    def __call__(self, obj: T) -> T:
        if _compilers.compiling():
            return obj
        target: Any = obj
        if self.recursive and isinstance(obj, list | tuple):
            return type(obj)(Range(recursive=True)(item) for item in obj)
        if self.recursive and isinstance(getattr(obj, "transforms", None), list | tuple):
            target.transforms = Range(recursive=True)(target.transforms)
        if self.name is None:
            self.name = self._default_name(obj)

        implied = self.methods is None
        methods = (self.methods,) if isinstance(self.methods, str) else self.methods
        methods = _methods_of(obj) if methods is None else methods
        append = len(methods) > 1 if self.append_method_name is None else self.append_method_name
        for method in methods:
            name = f"{self.name}.{method}" if append else self.name
            # Where MONAI picks one method by itself, the library's own choice is as good, and
            # safer under compilers.
            own_choice = implied and len(methods) == 1 and method in ("forward", "__getitem__")
            own_choice &= callable(obj) == (method == "forward")
            target = xprof_tags.annotate(target, name, methods=None if own_choice else method)
        return target  # type: ignore[no-any-return]

    def _default_name(self, obj: Any) -> str:
        name = type(obj).__name__
        if inspect.isroutine(obj) or isinstance(obj, type):
            name = obj.__name__
        elif "CuCIM" in name or "TorchVision" in name:  # wrappers of another library's transform
            name += f"_{obj.name}"
        count = self._count(name)
        return name if count == 1 else f"{name}_{count}"

    def _count(self, name: str) -> int:
        self.name_counter[name] += 1
        return self.name_counter[name]

    def __enter__(self) -> None:
        if not _compilers.compiling():
            if self.name is None:
                self.name = f"context_{self._count('context')}"
            if (session := ROUTER.source.wake()) is None:
                skip(self)
            else:
                session.range(self.name, None).begin(self)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if not _compilers.compiling():
            pop(self, unwinding=kind is not None)


def _methods_of(obj: object) -> tuple[str, ...]:
    kind = obj if isinstance(obj, type) else type(obj)
    lineage = {base.__name__ for base in kind.__mro__}
    if lineage & {"Module", "Layer", "Block"}:
        return ("forward",)
    if lineage & {"Optimizer", "Trainer"}:
        return ("step",)
    if lineage & {"Function", "PyLayer"}:
        return ("forward", "backward")
    if "Dataset" in lineage:
        return ("__getitem__",)
    usual = ("forward", "__call__", "__next__", "__getitem__")
    found = tuple(method for method in usual if hasattr(obj, method))
    if not found:
        raise TypeError(f"A {kind.__name__} has none of {', '.join(usual)}. Pass methods=.")
    return found


# MONAI's caching datasets treat anything but a Transform as random, and stop caching there.
if TYPE_CHECKING or not _registry.is_installed("monai"):
    _Transform = object
else:
    _Transform = import_module("monai.transforms").Transform


class RangePush(_Transform):
    """A transform that opens a range, and passes its data on."""

    def __init__(self, msg: str) -> None:
        self.msg = msg

    def __call__(self, data: T) -> T:
        xprof_tags.range_push(self.msg)
        return data


class RangePop(_Transform):
    """A transform that closes the range of the last `RangePush`."""

    def __call__(self, data: T) -> T:
        xprof_tags.range_pop()
        return data


class Mark(_Transform):
    """A transform that marks an instant."""

    def __init__(self, msg: str) -> None:
        self.msg = msg

    def __call__(self, data: T) -> T:
        xprof_tags.mark(self.msg)
        return data
