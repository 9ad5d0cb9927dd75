"""Finds the classes that give batches, beyond those that a backend names."""

from __future__ import annotations

import os
import sys
import sysconfig
from collections import UserDict
from collections.abc import Iterable, Iterator
from types import FunctionType, ModuleType

from xprof_tags._annotate.automatic.records import Loader

_MOST_NESTING = 3
Place = tuple[object, str]


def with_overrides(places: Iterable[Place]) -> Iterator[Place]:
    """Yield these methods, and the versions of them that subclasses have."""
    for owner, name in places:
        yield owner, name
        if isinstance(owner, type):
            yield from ((each, name) for each in _subclasses(owner) if vars(each).get(name))


def _subclasses(base: type) -> Iterator[type]:
    child: type
    for child in type.__subclasses__(base):
        yield child
        yield from _subclasses(child)


def _of_library(module: str, base: str, names: Iterable[str]) -> Iterator[Place]:
    """Yield these methods of a class and its subclasses, if the program has imported it."""
    if found := getattr(sys.modules.get(module), base, None):
        for owner in (found, *_subclasses(found)):
            yield from ((owner, name) for name in names if name in vars(owner))


def dali_fetches() -> Iterator[Place]:
    """DALI has an iterator for each framework, and all have one base class."""
    return _of_library(
        "nvidia.dali.plugin.base_iterator", "_DaliBaseIterator", ["__next__", "next"]
    )


def possible_wrappers() -> Iterator[Place]:
    """Yield the `__iter__` of Accelerate's loaders, and of each of the program's own classes."""
    yield from _of_library("accelerate.data_loader", "DataLoaderAdapter", ["__iter__"])
    folders = tuple(os.path.join(os.path.abspath(each), "") for each in ("", *sys.path[:1]))
    for name, module in list(sys.modules.items()):
        if type(module) is ModuleType and _is_the_programs_own(module, folders):
            for value in list(vars(module).values()):
                is_defined_here = issubclass(type(value), type) and value.__module__ == name
                if is_defined_here and type(vars(value).get("__iter__")) is FunctionType:
                    yield value, "__iter__"


def _is_the_programs_own(module: ModuleType, folders: tuple[str, ...]) -> bool:
    name, path = vars(module).get("__name__", ""), str(vars(module).get("__file__"))
    if not path.startswith(folders) or "-packages" in path or name.startswith("xprof_tags"):
        return bool(name == "__main__")
    return not path.startswith(sysconfig.get_path("stdlib"))


def loader_in(wrapper: object, classes: tuple[type, ...]) -> object | None:
    """The loader that an object is, or holds in an attribute."""
    held = (wrapper, *getattr(wrapper, "__dict__", {}).values())
    return next((each for each in held if issubclass(type(each), classes)), None)


def samples_in(batch: object, loader: Loader) -> int | None:
    """A batch's number of samples, if its first array and the loader make that certain."""
    first = batch
    for _ in range(_MOST_NESTING):
        if isinstance(first, dict | UserDict):
            first = next(iter(first.values()), None)
        elif isinstance(first, list | tuple) and first:
            first = first[0]
    try:
        shape = getattr(type(first), "shape", None) and getattr(first, "shape", None)
    except Exception:  # A nested tensor, for one, has no shape.
        return None
    if not (isinstance(shape, list | tuple) and shape and loader.batch_size):
        return None  # In a static Paddle program, `shape` is a method.
    if type(count := shape[0]) is not int:
        return None
    if count == loader.batch_size or not loader.has_samples_first:
        loader.has_samples_first = count == loader.batch_size
    return count if loader.has_samples_first and count <= loader.batch_size else None
