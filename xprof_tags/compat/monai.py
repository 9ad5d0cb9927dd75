"""Replaces `monai.utils.Range` and `monai.transforms.nvtx`. MONAI needn't be installed.

The transforms also have their `d`, `D` and `Dict` spellings. MONAI's handlers are in
`xprof_tags.integrations.ignite`. These things differ from MONAI:

- `Range` can also decorate a plain function, and its result can be pickled and compiled.
- A module's range is around `module(x)`. Calling `module.forward(x)` gives none.
- A second `Range` on an object replaces the first, so `recursive=True` also replaces the names of a
  Compose's members.
- An object that can't be annotated raises TypeError, and not ValueError.
"""

from __future__ import annotations

import inspect
from collections import Counter
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import xprof_tags
from xprof_tags._base import compile_guard
from xprof_tags._routing.router import ROUTER
from xprof_tags._runtime import closing
from xprof_tags._settings import registry
from xprof_tags.compat import _ranges

__all__ = [
    "Mark",
    "MarkD",
    "MarkDict",
    "Markd",
    "RandMark",
    "RandMarkD",
    "RandMarkDict",
    "RandMarkd",
    "RandRangePop",
    "RandRangePopD",
    "RandRangePopDict",
    "RandRangePopd",
    "RandRangePush",
    "RandRangePushD",
    "RandRangePushDict",
    "RandRangePushd",
    "Range",
    "RangePop",
    "RangePopD",
    "RangePopDict",
    "RangePopd",
    "RangePush",
    "RangePushD",
    "RangePushDict",
    "RangePushd",
]

T = TypeVar("T")


class Range:
    """A decorator and a context manager, which names its ranges as MONAI's does.

    Args:
        name: The range's name. The default is the name of the decorated object, or `context_N`
            for a `with` block. A default name that was used before gets a number.
        methods: The methods to annotate. By default they follow from the kind of object.
        append_method_name: Whether ranges are named `name.method`. By default they are if there
            are several methods.
        recursive: Also annotate the members of a list or a Compose.

    Example:
        >>> @Range("double")
        ... def double(value):
        ...     return 2 * value
        >>> with Range("block"):
        ...     double(2)
        4
    """

    #: How often each default name has been given. From the second time, it gets a number.
    name_counter: ClassVar[Counter[str]] = Counter()

    def __init__(
        self,
        name: str | None = None,
        methods: str | tuple[str, ...] | None = None,
        append_method_name: bool | None = None,
        recursive: bool = False,
    ) -> None:
        if callable(name):  # Paddle's converter tries this for a decorator, and expects an error.
            raise TypeError("Range takes a name. As a decorator, write @Range().")
        self.name = name
        self.methods = methods
        self.append_method_name = append_method_name
        self.recursive = recursive

    def __call__(self, obj: T) -> T:
        if compile_guard.compiling():
            return obj
        target: Any = obj
        if self.recursive and isinstance(obj, list | tuple):
            return type(obj)(Range(recursive=True)(item) for item in obj)
        if self.recursive and isinstance(getattr(obj, "transforms", None), list | tuple):
            target.transforms = Range(recursive=True)(target.transforms)
        if self.name is None:
            self.name = self._default_name(obj)

        methods_are_default = self.methods is None
        methods = (self.methods,) if isinstance(self.methods, str) else self.methods
        methods = _methods_of(obj) if methods is None else methods
        append = len(methods) > 1 if self.append_method_name is None else self.append_method_name
        for method in methods:
            name = f"{self.name}.{method}" if append else self.name
            # Where MONAI would pick the one method by itself, `annotate`'s own choice gives the
            # same range, and is safer under compilers.
            use_default = (
                methods_are_default and len(methods) == 1 and method in ("forward", "__getitem__")
            )
            use_default &= callable(obj) == (method == "forward")
            target = xprof_tags.annotate(target, name, methods=None if use_default else method)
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
        if not compile_guard.compiling():
            if self.name is None:
                self.name = f"context_{self._count('context')}"
            ROUTER.range(self.name, None).push(self)

    def __exit__(self, kind: Any, error: object, traceback: object) -> None:
        if not compile_guard.compiling():
            closing.close_range(self, kind, error)


def _methods_of(obj: object) -> tuple[str, ...]:
    """The methods that MONAI annotates when none are named."""
    kind = obj if isinstance(obj, type) else type(obj)
    base_names = {base.__name__ for base in kind.__mro__}
    if base_names & {"Module", "Layer", "Block"}:
        return ("forward",)
    if base_names & {"Optimizer", "Trainer"}:
        return ("step",)
    if base_names & {"Function", "PyLayer"}:
        return ("forward", "backward")
    if "Dataset" in base_names:
        return ("__getitem__",)
    usual = ("forward", "__call__", "__next__", "__getitem__")
    found = tuple(method for method in usual if hasattr(obj, method))
    if not found:
        raise TypeError(f"A {kind.__name__} has none of {', '.join(usual)}. Pass methods=.")
    return found


# MONAI's caching datasets cache the transforms up to the first that is random. They take for
# random whatever has the trait, and also whatever isn't a Transform.
if TYPE_CHECKING or not registry.is_installed("monai"):
    _Transform = object

    class _Random:
        pass

else:
    _Transform = import_module("monai.transforms").Transform
    _Random = getattr(import_module("monai.transforms"), "RandomizableTrait", object)


class RangePush(_Transform):
    """A transform that opens a range, and passes its data on.

    Args:
        msg: The range's name.

    Example:
        >>> RangePop()(RangePush("augment")("image"))
        'image'
    """

    #: The depth of the range that the last call opened, counted from 0.
    depth: int | None = None

    def __init__(self, msg: str) -> None:
        self.msg = msg

    def __call__(self, data: T) -> T:
        if not compile_guard.compiling():
            self.depth = _ranges.push(self.msg)
        return data


class RangePop(_Transform):
    """A transform that closes the range of the last `RangePush`, and passes its data on.

    Example:
        >>> RangePop()(RangePush("augment")("image"))
        'image'
    """

    def __call__(self, data: T) -> T:
        xprof_tags.range_pop()
        return data


class Mark(_Transform):
    """A transform that marks an instant, and passes its data on.

    Args:
        msg: The mark's name.

    Example:
        >>> Mark("loaded")("image")
        'image'
    """

    def __init__(self, msg: str) -> None:
        self.msg = msg

    def __call__(self, data: T) -> T:
        xprof_tags.mark(self.msg)
        return data


class RandRangePush(RangePush, _Random):
    """A `RangePush` that MONAI takes for random, so that a caching dataset runs it every time.

    Args:
        msg: The range's name.

    Example:
        >>> RandRangePop()(RandRangePush("augment")("image"))
        'image'
    """


class RandRangePop(RangePop, _Random):
    """A `RangePop` that MONAI takes for random, so that a caching dataset runs it every time.

    Example:
        >>> RandRangePop()(RandRangePush("augment")("image"))
        'image'
    """


class RandMark(Mark, _Random):
    """A `Mark` that MONAI takes for random, so that a caching dataset runs it every time.

    Args:
        msg: The mark's name.

    Example:
        >>> RandMark("loaded")("image")
        'image'
    """


# These transforms never look at their data, so the spellings for dictionaries are the same classes.
RangePushd = RangePushD = RangePushDict = RangePush
RandRangePushd = RandRangePushD = RandRangePushDict = RandRangePush
RangePopd = RangePopD = RangePopDict = RangePop
RandRangePopd = RandRangePopD = RandRangePopDict = RandRangePop
Markd = MarkD = MarkDict = Mark
RandMarkd = RandMarkD = RandMarkDict = RandMark
