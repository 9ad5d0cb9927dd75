"""Finds backends by name: the built-in ones, and plug-ins through their entry points."""

from __future__ import annotations

import importlib
import sys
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
    from importlib.metadata import entry_points

    return {point.name.lower(): point for point in entry_points(group=ENTRY_POINT_GROUP)}


def is_installed(module: str) -> bool:
    from importlib.util import find_spec

    if module in sys.modules:
        return sys.modules[module] is not None
    spec = find_spec(module)
    return spec is not None and spec.origin is not None  # a stray folder has no origin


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
        raise TypeError(f"{type(backend).__name__} is no subclass of xprof_tags.Backend")
    if backend.name == NO_FRAMEWORK:
        backend.name = name
    return backend


def imported() -> list[Backend]:
    """The backends of the frameworks that the program has imported."""
    backends = []
    for name in FRAMEWORKS:
        if sys.modules.get(name) is not None:
            try:
                backends.append(load(name))
            except Exception as error:
                log.warn_once(
                    f"load {name}",
                    f"{name} is imported, but its backend won't load ({log.cause(error)}), so "
                    "it isn't used. `xprof-tags doctor` shows what works here.",
                )
    return backends


def auto() -> Backend:
    """An imported framework's backend, and for choice one whose hooks work."""
    return max(imported(), key=_has_hooks, default=Backend())


def _has_hooks(backend: Backend) -> bool:
    try:
        return backend.has_hooks()
    except Exception:
        return False
