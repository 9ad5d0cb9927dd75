"""`annotate()`: decides what to wrap in an object, and how."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Iterable
from types import FunctionType
from typing import Any

from xprof_tags import colors
from xprof_tags._annotate import functions, instances, wrappers
from xprof_tags._annotate import methods as instance_methods
from xprof_tags._annotate.functions import Label
from xprof_tags._annotate.sources import Color, RangeSource
from xprof_tags._base import names
from xprof_tags._settings import registry


def annotate(
    obj: Any,
    router: RangeSource,
    name: object,
    color: Color,
    methods: str | Iterable[str] | None = None,
    recursive: bool = False,
) -> Any:
    if recursive and isinstance(obj, list | tuple) and not callable(obj):
        items = [annotate(item, router, None, color, methods, True) for item in obj]
        return getattr(type(obj), "_make", type(obj))(items)
    if isinstance(obj, staticmethod | classmethod):
        return type(obj)(annotate(obj.__func__, router, name, color))

    if isinstance(obj, str) and methods is None:
        raise TypeError(
            f'{obj!r} is a name. For a `with` block or a decorator, use range("{obj}"). annotate() '
            "takes a function, a layer or another object, with methods= if need be. Code written "
            "for the nvtx package's annotate() can import it from xprof_tags.compat.nvtx."
        )

    chosen = _default_methods(obj) if methods is None else _check_methods(obj, methods)
    # A second annotation replaces the first, unless it gives neither a name nor a colour.
    replace = name is not None or color is not None
    if name is None:
        name = getattr(obj, "__qualname__", None)
        name = name if isinstance(name, str) else type(obj).__name__
    label = Label(router, names.text(name), colors._parse(color))
    labels = {
        method: label._replace(name=f"{label.name}.{method}") if len(chosen) > 1 else label
        for method in chosen
    }
    if methods is None and chosen[0] == "__getitem__" and hasattr(obj, "__getitems__"):
        # torch's DataLoader fetches through this method, if the dataset has it.
        labels["__getitems__"] = label._replace(name=f"{label.name}.__getitems__")
    if recursive:
        _annotate_members(obj, router, color)
    for method in chosen if methods is not None and not isinstance(obj, type) else ():
        # A wrapper in the place of a child layer would hide it from the framework's tools.
        if hasattr(type(child := getattr(obj, method)), "forward"):
            instances.annotate(child, {"__call__": labels.pop(method)}, replace)

    if chosen == ("__call__",) and not _has_python_call(obj):
        return wrappers.wrap_callable(obj, label, replace, picklable=recursive)
    if isinstance(obj, type) and instance_methods.is_mutable(obj):
        for method, its_label in labels.items():
            setattr(obj, method, functions.wrap_on_class(obj, method, its_label))
    elif not isinstance(obj, type) and all(instance_methods.can_wrap(obj, m) for m in labels):
        instances.annotate(obj, labels, replace)
        instances.wrap_if_profiling()
    else:
        raise TypeError(
            f"The methods of this {type(obj).__name__} can't be replaced, so "
            f"methods={list(chosen)} won't work. Annotate a function that calls it instead."
        )
    return obj


def _has_python_call(obj: object) -> bool:
    """Whether `obj` is an instance of a class with a `__call__` in Python, or is such a class."""
    bases = (obj if isinstance(obj, type) else type(obj)).__mro__
    calls = (base.__call__ for base in bases if "__call__" in vars(base))
    return isinstance(next(calls, None), FunctionType) and not wrappers.is_wrapper(obj)


def _default_methods(obj: object) -> tuple[str, ...]:
    cls = obj if isinstance(obj, type) else type(obj)
    base_names = {base.__name__ for base in cls.__mro__}

    def has(method: str) -> bool:
        return isinstance(inspect.getattr_static(cls, method, None), FunctionType)

    if "IterableDataset" in base_names:
        return ("__next__",) if has("__next__") else ("__iter__",)
    if "Dataset" in base_names and has("__getitem__"):
        return ("__getitem__",)
    if isinstance(inspect.getattr_static(cls, "backward", None), staticmethod):
        return ("forward", "backward")  # a custom autograd function
    if not (callable(obj) if cls is not obj else has("__call__")):
        if has("step"):
            return ("step",)
        if has("__getitem__") and not hasattr(cls, "dtype"):  # A tensor isn't a dataset.
            return ("__getitem__",)
    if callable(obj):
        return ("__call__",)
    raise TypeError(
        f"A {cls.__name__} is not a function, layer, optimizer, dataset or other callable. Name "
        "what to annotate with methods=, or pass recursive=True for a list of such objects."
    )


def _check_methods(obj: object, methods: str | Iterable[str]) -> tuple[str, ...]:
    is_many = isinstance(methods, Iterable) and not isinstance(methods, str)
    chosen: tuple[Any, ...] = tuple(dict.fromkeys(methods)) if is_many else (methods,)
    for method in chosen or ("",):
        if not (isinstance(method, str) and callable(getattr(obj, method, None))):
            raise TypeError(
                f"methods= must name methods of this {type(obj).__name__}, and it has no "
                f"method {method!r}."
            )
    return chosen


def _annotate_members(obj: Any, router: RangeSource, color: Color) -> None:
    """Annotate the members of a Sequential, or of any library's Compose."""
    if isinstance(getattr(obj, "transforms", None), list | tuple):
        members = annotate(obj.transforms, router, None, color, recursive=True)
        if any(map(operator.is_not, members, obj.transforms)):
            obj.transforms = members
    elif hasattr(type(obj), "__len__"):
        for backend in registry.backends_in_use():
            for child in (backend.children(obj) or {}).values():
                annotate(child, router, None, color, recursive=True)
