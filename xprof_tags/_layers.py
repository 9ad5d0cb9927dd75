"""`annotate_layers()`: tags every layer of a model with its dotted name."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from xprof_tags import _instances, _layer_calls, _registry
from xprof_tags._base import log, names
from xprof_tags._functions import Label
from xprof_tags._router import ROUTER, Router
from xprof_tags.backend import Backend


class Tagger:
    """Tags a layer of any framework by wrapping its `__call__`, which no exception gets past."""

    def __init__(self, backward: bool) -> None:
        self.kind = _layer_calls.LayerCall
        if backward:
            log.warn_once(
                "backward",
                "This framework has no hook for a layer's backward pass, so layers get forward "
                "ranges only. backward=True works on PyTorch 2.3 and later.",
            )

    def add(self, layer: Any, label: Label, ancestors: tuple[object, ...]) -> None:
        _instances.wrap_layer_call(layer)
        vars(layer)[_layer_calls.TAGGED] = (label, self.kind)

    def remove(self, layer: Any) -> None:
        if vars(layer).pop(_layer_calls.TAGGED, None):
            _instances.unwrap_layer_call(layer)


class LayerTags:
    """What `annotate_layers` returns. As a context manager, it removes the tags on leaving."""

    def __init__(self, model: object, router: Router, depth: int | None, backward: bool) -> None:
        if depth is not None and (type(depth) is not int or depth < 0):
            raise ValueError(f"depth must be None or a whole number, 0 or more, not {depth!r}.")
        backend = _backend_of(model)
        self._tagger = backend._tagger(backward)
        self._layers: list[object] = []
        for name, layer, ancestors in _walk(backend, model, depth):
            self._tagger.remove(layer)  # a second call replaces the first's tags
            self._tagger.add(layer, Label(router, names.text(name), None), ancestors)
            self._layers.append(layer)

    def remove(self) -> None:
        """Leave the model as it was. Harmless twice."""
        while self._layers:
            self._tagger.remove(self._layers.pop())

    def __enter__(self) -> LayerTags:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.remove()


def _backend_of(model: object) -> Backend:
    plugin = [ROUTER.window.hooks.backend] if ROUTER.window and ROUTER.window.on else []
    for backend in (*_registry.imported(), *plugin):
        if backend.children(model) is not None:
            return backend
    raise TypeError(
        f"annotate_layers() takes a torch Module, a paddle Layer or a Gluon Block, not a "
        f"{type(model).__name__}. For other objects, use annotate() and its methods=."
    )


def _walk(
    backend: Backend, model: object, depth: int | None
) -> Iterator[tuple[str, object, tuple[object, ...]]]:
    """Each layer once, under its first name. The model itself has the name of its class."""
    todo: list[tuple[str, object, tuple[object, ...]]] = [("", model, ())]
    seen = set()
    while todo:
        name, layer, ancestors = todo.pop()
        if id(layer) not in seen:
            seen.add(id(layer))
            yield name or type(layer).__name__, layer, ancestors
            if depth is None or len(ancestors) < depth:
                for key, child in reversed(list((backend.children(layer) or {}).items())):
                    todo.append((f"{name}.{key}" if name else key, child, (*ancestors, layer)))
