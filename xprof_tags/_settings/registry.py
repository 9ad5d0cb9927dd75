"""Finds backends by name: the built-in ones, and plug-ins through their entry points."""

from __future__ import annotations

import importlib
import sys
from functools import lru_cache
from typing import TYPE_CHECKING

from xprof_tags._base import log
from xprof_tags.backend import Backend

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINT_GROUP = "xprof_tags.backends"
#: Each framework's module, which is also its backend's name, in `auto`'s order of preference.
FRAMEWORKS = {
    "torch": "xprof_tags_torch:TorchBackend",
    "paddle": "xprof_tags_paddle:PaddleBackend",
    "mxnet": "xprof_tags_mxnet:MXNetBackend",
}
ALIASES = {"pytorch": "torch", "paddlepaddle": "paddle"}
NO_FRAMEWORK = Backend.name


def plugins() -> dict[str, EntryPoint]:
    """The installed plug-ins by name."""
    from importlib.metadata import entry_points

    return {point.name.lower(): point for point in entry_points(group=ENTRY_POINT_GROUP)}


@lru_cache(maxsize=1)
def _plugin_modules(search_path: tuple[str, ...]) -> dict[str, tuple[str, str]]:
    """For each plug-in, the two modules that tell `auto` that it is in use.

    One is the module that the entry point is named after, and the other is the plug-in's own.
    Reading the entry points takes milliseconds, so it is done again only when `sys.path` changes.
    """
    try:
        return {name: (point.name, point.module) for name, point in plugins().items()}
    except Exception as error:  # Any installed package may have damaged metadata.
        log.warn_once(
            "plug-ins",
            f"The installed packages' entry points can't be read ({log.cause(error)}), so "
            "backend='auto' chooses among the built-in backends only.",
        )
        return {}


def backend_modules() -> dict[str, tuple[str, str]]:
    """For each backend, its framework's module and its own."""
    built_in = {name: (name, place.partition(":")[0]) for name, place in FRAMEWORKS.items()}
    return _plugin_modules(tuple(sys.path)) | built_in


def is_installed(module: str) -> bool:
    from importlib.util import find_spec

    if module in sys.modules:
        return sys.modules[module] is not None
    spec = find_spec(module)
    return spec is not None and spec.origin is not None  # A stray folder has no origin.


def load(name: str) -> Backend:
    """Import a backend, and with it its framework."""
    if name == NO_FRAMEWORK:
        return Backend()
    if name in FRAMEWORKS:
        module, _, attribute = FRAMEWORKS[name].partition(":")
        backend = getattr(importlib.import_module(module), attribute)()
    else:
        backend = plugins()[name].load()()
    if not isinstance(backend, Backend):
        raise TypeError(f"{type(backend).__name__} is not a subclass of xprof_tags.Backend")
    if backend.name == NO_FRAMEWORK:
        backend.name = name
    return backend


def names_in_use(*, with_plugins: bool = True) -> list[str]:
    """The names of the backends whose frameworks the program has imported, built-in ones first."""
    names = [name for name in FRAMEWORKS if sys.modules.get(name) is not None]
    if not with_plugins:
        return names
    for name, modules in _plugin_modules(tuple(sys.path)).items():
        is_reserved = name in FRAMEWORKS or name == NO_FRAMEWORK
        if not is_reserved and any(sys.modules.get(module) is not None for module in modules):
            names.append(name)
    return names


def backends_in_use(*, with_plugins: bool = True) -> list[Backend]:
    """The backends for `names_in_use`, less any that won't load."""
    backends = []
    for name in names_in_use(with_plugins=with_plugins):
        try:
            backends.append(load(name))
        except Exception as error:
            log.warn_once(
                f"load {name}",
                f"The {name} backend won't load ({log.cause(error)}), so it isn't used. "
                "`xprof-tags doctor` shows what works here.",
            )
    return backends


def auto() -> Backend:
    """The first backend in use whose hooks work, else the first in use, else the plain one."""
    return max(backends_in_use(), key=_has_hooks, default=Backend())


def _has_hooks(backend: Backend) -> bool:
    try:
        return backend.has_hooks()
    except Exception:
        return False
