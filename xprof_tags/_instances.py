"""Annotates an instance by giving it a subclass of its class.

Replacing a method on the instance would leave its copies and replicas running the original's
weights, and Python looks `__call__` and `__getitem__` up on the class alone.
"""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from xprof_tags import _compilers, _functions, _layer_calls, _wrappers
from xprof_tags._functions import Label
from xprof_tags._router import ROUTER

#: Each method and its label. A layer's `__call__` has None, and finds its tags on the instance:
#: so layers of one class still share a class, and with it their compiled code.
Plan = tuple[tuple[str, Label | None], ...]
_PLAN = "_xprof_tags_plan"
_classes: weakref.WeakValueDictionary[tuple[type, Plan], type] = weakref.WeakValueDictionary()


def annotate(obj: Any, labels: Mapping[str, Label], replace: bool) -> None:
    before = dict(vars(type(obj)).get(_PLAN, ()))
    plan, own = dict(before), getattr(obj, "__dict__", {})
    changes: dict[str, object] = {}
    for method, label in labels.items():
        if method == "__call__" and hasattr(type(obj), "forward") and hasattr(obj, "__dict__"):
            plan[method] = None
            if replace or _layer_calls.OWN not in own:
                changes[_layer_calls.OWN] = (label, _layer_calls.LayerCall)
            continue
        if hasattr(type(obj), method) and (replace or method not in before):
            plan[method] = label
        # The instance's own version hides the class's. A scheduler gives an optimizer such a
        # `step`, which calls ours only if ours was there first.
        shadow = None if method.startswith("__") else own.get(method)
        if shadow is not None and (method not in before or _wrappers.is_wrapper(shadow)):
            changes[method] = _wrappers.wrap_callable(shadow, label, replace, picklable=True)
        elif method not in plan:
            changes[method] = _wrappers.stand_in(getattr(obj, method), label)  # by `__getattr__`
    if changes:
        vars(obj)  # raises before anything has changed, if there is nowhere to put them
    _set_plan(obj, plan)
    own.update(changes)


def wrap_layer_call(layer: Any) -> None:
    _set_plan(layer, {**dict(vars(type(layer)).get(_PLAN, ())), "__call__": None})


def unwrap_layer_call(layer: Any) -> None:
    plan = dict(vars(type(layer)).get(_PLAN, ()))
    if plan.get("__call__", True) is None and _layer_calls.OWN not in vars(layer):
        del plan["__call__"]
        _set_plan(layer, plan)


def _set_plan(obj: object, plan: Mapping[str, Label | None]) -> None:
    kind = type(obj)
    base = _unannotated(kind)
    if ("__call__", None) in getattr(base, _PLAN, ()):  # Another library has subclassed ours.
        plan = {method: label for method, label in plan.items() if method != "__call__"}
    key = (base, tuple(sorted(plan.items(), key=lambda item: item[0])))
    wanted = base if not plan else _classes.get(key) or _classes.setdefault(key, _subclass(*key))
    if wanted is not kind:
        object.__setattr__(obj, "__class__", wanted)


def _subclass(base: Any, plan: Plan) -> type:
    def __reduce_ex__(self: object, protocol: int) -> Any:
        value = base.__reduce_ex__(self, protocol)
        if isinstance(value, str) or type(self) is not kind:
            return value
        make, *arguments = (base if part is kind else part for part in (value[0], *value[1]))
        if getattr(make, "__self__", None) is kind:  # a class method
            make = getattr(base, make.__name__)
        return (rebuild, (plan, make, *arguments), *value[2:])

    namespace = {
        "__slots__": (),  # so that the instance's layout fits
        "__module__": base.__module__,
        "__qualname__": base.__qualname__,
        "__doc__": base.__doc__,
        "__reduce_ex__": __reduce_ex__,
    }
    if dataclasses.is_dataclass(base) and vars(base).get("__eq__"):
        namespace |= {"__eq__": _equality(base), "__hash__": base.__hash__}
    for method, label in plan:
        wrapper = _functions.wrap_method(base, method, label) if label else _layer_call(base)
        namespace[method] = wrapper
    kind: type = type(base)(base.__name__, (base,), namespace)
    delattr(kind, "__slots__")
    setattr(kind, _PLAN, plan)
    return kind


def _equality(base: Any) -> Callable[[object, object], Any]:
    """A dataclass's own `==` wants the very same class on both sides."""
    names = [field.name for field in dataclasses.fields(base) if field.compare]

    def __eq__(self: object, other: object) -> Any:
        answer = base.__eq__(self, other)
        if answer is NotImplemented and _unannotated(type(other)) is base:
            return [getattr(self, name) for name in names] == [getattr(other, n) for n in names]
        return answer

    return __eq__


def _unannotated(kind: type) -> type:
    return kind.__bases__[0] if _PLAN in vars(kind) else kind


def rebuild(plan: Plan, make: Callable[..., object], *arguments: object) -> object:
    """Pickles name this function."""
    obj = make(*arguments)
    _set_plan(obj, dict(plan))
    return obj


def _layer_call(base: Any) -> Callable[..., Any]:
    # `base.__call__` is looked up each time, because torch.fx replaces it while it traces.
    def __call__(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if _compilers.compiling() or ROUTER.idle:
            return base.__call__(self, *args, **kwargs)
        calls = _layer_calls.enter(self, _layer_calls.OWN, _layer_calls.TAGGED)
        output, failed = None, True
        try:
            output, failed = base.__call__(self, *args, **kwargs), False
            return output
        finally:
            for call in reversed(calls):
                call.leave(output, failed)

    return _functions.with_own_code(__call__, base.__name__)
