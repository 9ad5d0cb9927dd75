"""Calls a function with a module's name, as soon as that module has been imported."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class AfterImport:
    """An entry for `sys.meta_path`. It imports nothing, and lets the other entries find modules."""

    def __init__(self, modules: Collection[str], callback: Callable[[str], None]) -> None:
        self._modules = modules
        self._callback = callback
        #: Another hook of this kind may ask this one in turn.
        self._searching: set[str] = set()

    def install(self) -> None:
        sys.meta_path.insert(0, self)

    def remove(self) -> None:
        # A new list, because an import on any thread may be looping over the old one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._modules or name in self._searching:
            return None
        self._searching.add(name)
        try:
            finders = (each for each in sys.meta_path if hasattr(each, "find_spec"))
            spec = next(
                filter(None, (each.find_spec(name, path, target) for each in finders)), None
            )
        finally:
            self._searching.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _NotifyingLoader(spec, self._callback)  # type: ignore[assignment]
        return spec


class _NotifyingLoader:
    """Stands in for a module's loader, until the module runs."""

    def __init__(self, spec: ModuleSpec, callback: Callable[[str], None]) -> None:
        self._spec = spec
        self._loader: Any = spec.loader
        self._callback = callback

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._callback(module.__name__)
