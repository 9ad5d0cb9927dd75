"""`annotate_layers()`: tags every layer of a model with its dotted name."""

from __future__ import annotations

from collections.abc import Iterator

from xprof_tags._annotate import instances, layer_calls
from xprof_tags._annotate.functions import Label
from xprof_tags._annotate.sources import RangeSource
from xprof_tags._annotate.table import LayerTag
from xprof_tags._base import log, names
from xprof_tags._base.pickling import stored_in_pickles
from xprof_tags.backend import Backend


@stored_in_pickles
class LayerTags:
    """What `annotate_layers` returns. As a context manager, it removes the tags on leaving.

    Example:
        >>> with xprof_tags.annotate_layers(model):  # doctest: +SKIP
        ...     model(batch)
    """

    def __init__(self, layers: list[object]) -> None:
        self._layers = layers

    def remove(self) -> None:
        """Remove the tags. A second call does nothing.

        Example:
            >>> tags = xprof_tags.annotate_layers(model)  # doctest: +SKIP
            >>> tags.remove()  # doctest: +SKIP
        """
        while self._layers:
            instances.tag_layer(self._layers.pop(), None)

    def __enter__(self) -> LayerTags:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.remove()


def annotate_layers(
    model: object, router: RangeSource, model_name: object, depth: int | None, backward: bool
) -> LayerTags:
    if depth is not None and (type(depth) is not int or depth < 0):
        raise ValueError(f"depth must be None or a whole number, 0 or more, not {depth!r}.")
    if (backend := layer_calls.backend_of(model)) is None:
        raise TypeError(
            f"annotate_layers() takes a torch Module, a paddle Layer or a Gluon Block, not a "
            f"{type(model).__name__}. For other objects, use annotate() and its methods=."
        )
    hooks = backend.layer_hooks()
    if backward and not (hooks and hooks.supports_backward):
        backward = False
        log.warn_once(
            "backward",
            "This framework has no hook for a layer's backward pass, so layers get forward "
            "ranges only. backward=True works on PyTorch.",
        )
    model_name = type(model).__name__ if model_name is None else model_name
    layers = []
    for name, layer in _walk(backend, model, depth):
        label = Label(router, names.text(model_name if layer is model else name), None)
        instances.tag_layer(layer, LayerTag(label, backward))
        layers.append(layer)
    instances.wrap_if_profiling()
    return LayerTags(layers)


def _walk(backend: Backend, model: object, depth: int | None) -> Iterator[tuple[str, object]]:
    """Each layer once, with its first name. The model's name is empty."""
    to_visit = [("", model, 0)]
    seen = set()
    while to_visit:
        name, layer, level = to_visit.pop()
        if id(layer) not in seen:
            seen.add(id(layer))
            yield name, layer
            if depth is None or level < depth:
                for key, child in reversed(list((backend.children(layer) or {}).items())):
                    to_visit.append((f"{name}.{key}" if name else key, child, level + 1))
