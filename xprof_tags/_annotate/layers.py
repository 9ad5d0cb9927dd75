"""`annotate_layers()`: tags every layer of a model with its dotted name."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from xprof_tags._annotate import instances, layer_calls
from xprof_tags._annotate.functions import Label
from xprof_tags._annotate.layer_calls import LayerCall, LayerCallWithBackward
from xprof_tags._base import log, names
from xprof_tags._base.pickling import stored_in_pickles
from xprof_tags._runtime.router import ROUTER, Router
from xprof_tags._settings import registry
from xprof_tags.backend import Backend, LayerHooks

_HOOKS = (layer_calls.before_forward, layer_calls.after_forward)


@stored_in_pickles
class LayerTags:
    """What `annotate_layers` returns. As a context manager, it removes the tags on leaving.

    Example:
        >>> with xprof_tags.annotate_layers(model):  # doctest: +SKIP
        ...     model(batch)
    """

    #: A copy from a pickle finds its backend again.
    _backend: Backend | None = None

    def __init__(self, layers: list[object], backend: Backend) -> None:
        self._layers = layers
        self._backend = backend

    def remove(self) -> None:
        """Remove the tags, and leave the model as it was. A second call does nothing.

        Example:
            >>> tags = xprof_tags.annotate_layers(model)  # doctest: +SKIP
            >>> tags.remove()  # doctest: +SKIP
        """
        if self._layers:
            hooks = (self._backend or _backend_of(self._layers[0])).layer_hooks()
            while self._layers:
                _untag(self._layers.pop(), hooks)

    def __enter__(self) -> LayerTags:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.remove()

    def __getstate__(self) -> dict[str, object]:
        return {"_layers": self._layers}


def annotate_layers(
    model: object, router: Router, model_name: object, depth: int | None, backward: bool
) -> LayerTags:
    if depth is not None and (type(depth) is not int or depth < 0):
        raise ValueError(f"depth must be None or a whole number, 0 or more, not {depth!r}.")
    backend = _backend_of(model)
    hooks = backend.layer_hooks()
    if backward and not (hooks and hooks.supports_backward):
        backward = False
        log.warn_once(
            "backward",
            "This framework has no hook for a layer's backward pass, so layers get forward "
            "ranges only. backward=True works on PyTorch 2.3 and later.",
        )
    model_name = type(model).__name__ if model_name is None else model_name
    layers = []
    for name, layer, ancestors in _walk(backend, model, depth):
        _untag(layer, hooks)  # A second call replaces the first one's tags.
        tag = (
            Label(router, names.text(name if ancestors else model_name), None),
            LayerCallWithBackward if backward else LayerCall,
        )
        # A KeyboardInterrupt skips closing hooks. So the model itself gets a subclass where it
        # can, and the end of its range closes those that are left open inside.
        if hooks and (hooks.must_hook(layer) or (ancestors and hooks.can_hook(layer, ancestors))):
            _tag_with_hooks(layer, tag, hooks)
        else:
            instances.wrap_layer_call(layer)
            vars(layer)[layer_calls.FROM_ANNOTATE_LAYERS] = tag
        if hooks:
            layer_calls.remember_hooks(layer, hooks)
        layers.append(layer)
    return LayerTags(layers, backend)


def annotate_with_hooks_if_needed(layer: Any, label: Label) -> bool:
    """Tag one layer whose class can't be replaced. Returns whether it is such a layer."""
    for backend in registry.backends_in_use():
        hooks = backend.layer_hooks()
        if hooks and hooks.must_hook(layer) and layer_calls.FROM_ANNOTATE not in vars(layer):
            _untag(layer, hooks)
            _tag_with_hooks(layer, (label, LayerCall), hooks)
            return True
    return False


def _tag_with_hooks(layer: Any, tag: tuple[Label, type[LayerCall]], hooks: LayerHooks) -> None:
    vars(layer)[layer_calls.WITH_HOOKS] = tag
    hooks.add(layer, *_HOOKS)


def _untag(layer: Any, hooks: LayerHooks | None) -> None:
    if vars(layer).pop(layer_calls.FROM_ANNOTATE_LAYERS, None):
        instances.unwrap_layer_call(layer)
    vars(layer).pop(layer_calls.WITH_HOOKS, None)
    if hooks:
        hooks.remove(layer, *_HOOKS)


def _backend_of(model: object) -> Backend:
    backends = registry.backends_in_use()
    if ROUTER.window is not None and ROUTER.window.is_on:
        backends.append(ROUTER.window.backend.preview().backend)
    for backend in backends:
        if backend.children(model) is not None:
            return backend
    raise TypeError(
        f"annotate_layers() takes a torch Module, a paddle Layer or a Gluon Block, not a "
        f"{type(model).__name__}. For other objects, use annotate() and its methods=."
    )


def _walk(
    backend: Backend, model: object, depth: int | None
) -> Iterator[tuple[str, object, tuple[object, ...]]]:
    """Each layer once, with its first name and its ancestors. The model's name is empty."""
    to_visit: list[tuple[str, object, tuple[object, ...]]] = [("", model, ())]
    seen = set()
    while to_visit:
        name, layer, ancestors = to_visit.pop()
        if id(layer) not in seen:
            seen.add(id(layer))
            yield name, layer, ancestors
            if depth is None or len(ancestors) < depth:
                for key, child in reversed(list((backend.children(layer) or {}).items())):
                    to_visit.append((f"{name}.{key}" if name else key, child, (*ancestors, layer)))
