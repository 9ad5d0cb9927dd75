"""The ranges around the calls of tagged layers."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

from xprof_tags._annotate import automatic, class_patches, table
from xprof_tags._annotate.functions import Function, Label
from xprof_tags._base import compile_guard, log, stack
from xprof_tags._base.stack import OWNER, thread
from xprof_tags._runtime import closing
from xprof_tags._runtime.windows import WINDOWS
from xprof_tags._settings import registry
from xprof_tags.backend import Backend, BackwardWatch, LayerHooks, LoopHooks

OnReplica = Callable[[object, table.Annotations], None]
_wrapped_classes: weakref.WeakSet[type] = weakref.WeakSet()
_hooks_by_class: weakref.WeakKeyDictionary[type, LayerHooks | None] = weakref.WeakKeyDictionary()


def backend_of(layer: object) -> Backend | None:
    backends = registry.backends_in_use()
    if WINDOWS.current is not None and WINDOWS.current.is_on:
        backends.append(WINDOWS.current.backend.preview().backend)
    return next((backend for backend in backends if backend.children(layer) is not None), None)


def is_wrapped(cls: type) -> bool:
    return any(owner in _wrapped_classes for owner in cls.__mro__)


def wrap_classes(cls: type, on_replica: OnReplica) -> None:
    """Wrap every `__call__` that a layer of this class may go through.

    The first alone won't do, as frameworks swap a layer's class and rewrite its `__call__`.
    """
    owners = [each for each in cls.__mro__ if "__call__" in vars(each)]
    if not (owners := [owner for owner in owners if owner not in _wrapped_classes]):
        return
    hooks = LoopHooks()
    for backend in registry.backends_in_use():
        found = backend.loop_hooks()
        if found is not None and any(issubclass(cls, base) for base, _ in found.layer_calls):
            hooks = found
            for base, name in (backend.layer_hooks() or LayerHooks()).replica_methods:
                if base in owners:
                    class_patches.install(base, name, functools.partial(_replicate, on_replica))
    for owner in owners:
        _wrapped_classes.add(owner)
        only_if = _is_tagged if hooks.compiler_reads_layer_class else None
        wrap = functools.partial(_wrap_call, hooks)
        class_patches.install(owner, "__call__", wrap, only_if)


def _is_tagged(layer: object) -> bool:
    return not compile_guard.compiling() and id(layer) in table.by_id


def _replicate(on_replica: OnReplica, original: Function) -> Function:
    def replicate(layer: object) -> Any:
        replica = original(layer)
        if (entry := table.by_id.get(id(layer))) is not None:
            on_replica(replica, entry)
        return replica

    return replicate


def _wrap_call(hooks: LoopHooks, original: Function) -> Function:
    enter = hooks.hide_from_compiler(_enter, with_callees=True)
    leave = hooks.hide_from_compiler(_leave, with_callees=True)
    watched = hooks.hide_from_compiler(_watched, with_callees=True)

    def call_layer(layer: object, /, *args: Any, **kwargs: Any) -> Any:
        if compile_guard.compiling() or id(layer) not in table.by_id:
            return original(layer, *args, **kwargs)
        if automatic.installation is not None:
            return watched(layer, call_in_ranges)(layer, *args, **kwargs)
        if not WINDOWS.paths.may_record[0]:
            return original(layer, *args, **kwargs)
        return call_in_ranges(layer, *args, **kwargs)

    def call_in_ranges(layer: object, /, *args: Any, **kwargs: Any) -> Any:
        calls = enter(layer, original)
        try:
            output = original(layer, *args, **kwargs)
        except BaseException as error:
            leave(calls, None, error)
            raise
        leave(calls, output, None)
        return output

    hooks.hide_from_compiler(call_in_ranges, with_callees=False)
    return hooks.hide_from_compiler(call_layer, with_callees=False)


def _watched(layer: object, function: Function) -> Function:
    """The `forward` of automatic tagging belongs around the layer's tags."""
    assert automatic.installation is not None
    return automatic.installation.as_layer_call(layer, function)


def _enter(layer: object, method: Function) -> list[_LayerCall]:
    """Open a range for each of the layer's tags, but only one for each name."""
    outer = _innermost(_LayerCall)
    if outer is not None and outer.layer is layer and outer.method is not method:
        return []  # An override has called its base class's method.
    entry = table.by_id[id(layer)]
    tags = [table.LayerTag(label, False)] if (label := entry.methods.get("__call__")) else []
    tags += [entry.layer_tag] if entry.layer_tag else []
    calls = []
    for label, with_backward in {tag.label.name: tag for tag in tags}.values():
        if label.router.ensure_session() is not None:
            call = _LayerCallWithBackward(layer, label) if with_backward else _LayerCall(layer)
            call.method = method
            calls.append(call)
            label.router.range(label.name, label.color).push(call)
    return calls


def _leave(calls: list[_LayerCall], output: object, error: BaseException | None) -> None:
    for call in reversed(calls):
        call.leave(output, error)


def _innermost(kind: type) -> Any:
    owners = (entry[OWNER] for entry in reversed(thread.stack))
    return next((owner for owner in owners if isinstance(owner, kind)), None)


class _LayerCall(stack.HookOwner):
    """The owner of the range around one call of a layer."""

    #: The `__call__` through which it came.
    method: Function

    def __init__(self, layer: object) -> None:
        self.layer = layer

    def leave(self, output: object, error: BaseException | None) -> None:
        closing.close_if_open(self, error)


class _LayerCallWithBackward(_LayerCall):
    """A layer call that also has the backend find its part of the backward pass."""

    def __init__(self, layer: object, label: Label) -> None:
        super().__init__(layer)
        outer = _innermost(_LayerCallWithBackward)
        self.watch: BackwardWatch | None = None
        try:
            if (hooks := _hooks_for(layer)) is not None:
                self.watch = hooks.watch_backward(_BackwardRange(label), outer and outer.watch)
        except Exception as error:
            _warn_of_no_backward(error)

    def leave(self, output: object, error: BaseException | None) -> None:
        super().leave(output, error)
        try:
            if self.watch is not None:
                self.watch.finish(output)
        except Exception as failure:
            _warn_of_no_backward(failure)


def _hooks_for(layer: object) -> LayerHooks | None:
    if type(layer) not in _hooks_by_class:
        backend = backend_of(layer)
        _hooks_by_class[type(layer)] = backend.layer_hooks() if backend else None
    return _hooks_by_class[type(layer)]


def _warn_of_no_backward(error: Exception) -> None:
    log.warn_once(
        "backward",
        f"A layer's graph can't be hooked ({log.cause(error)}), so it has no backward range. "
        "Pass backward=False to annotate_layers().",
    )


class _BackwardRange(stack.HookOwner):
    def __init__(self, label: Label) -> None:
        self._label = label

    def open(self) -> None:
        router, name, color = self._label
        if router.ensure_session() is not None:
            router.range(f"{name}.backward", color).push(self)

    def close(self) -> None:
        closing.close_if_open(self)
