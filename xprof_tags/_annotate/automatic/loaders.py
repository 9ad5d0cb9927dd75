"""Finds the classes that give batches, beyond those that a backend names."""

from __future__ import annotations

import sys
import sysconfig
from collections.abc import Iterable, Iterator

Place = tuple[object, str]

_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib"))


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


def dali_fetches() -> Iterator[Place]:
    """DALI has an iterator for each framework, and all have one base class."""
    if module := sys.modules.get("nvidia.dali.plugin.base_iterator"):
        for iterator in _subclasses(module._DaliBaseIterator):
            yield from ((iterator, name) for name in ("__next__", "next") if name in vars(iterator))


def possible_wrappers() -> Iterator[Place]:
    """Yield the `__iter__` of each of the program's own classes, which may wrap a loader."""
    for name, module in list(sys.modules.items()):
        namespace = getattr(type(module), "__dictoffset__", 0) and object.__getattribute__(
            module, "__dict__"
        )
        if namespace and _is_the_programs_own(name, namespace.get("__file__")):
            for value in list(namespace.values()):
                is_defined_here = issubclass(type(value), type) and value.__module__ == name
                if is_defined_here and vars(value).get("__iter__"):
                    yield value, "__iter__"


def _is_the_programs_own(name: str, path: object) -> bool:
    if not isinstance(path, str):
        return name == "__main__"
    is_installed = "-packages" in path or path.startswith(_LIBRARY_FOLDERS)
    return not (is_installed or name.startswith("xprof_tags"))


def loader_in(wrapper: object, classes: tuple[type, ...]) -> object | None:
    """The loader that an object is, or holds in an attribute."""
    held = (wrapper, *getattr(wrapper, "__dict__", {}).values())
    return next((each for each in held if issubclass(type(each), classes)), None)
