"""Annotates an instance by giving it a subclass of its class.

Replacing a method on the instance would leave its copies and replicas running the original's
weights, and Python looks `__call__` and `__getitem__` up on the class alone.
"""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

from xprof_tags._annotate import automatic, functions, layer_calls, wrappers
from xprof_tags._annotate.functions import Label
from xprof_tags._base import compile_guard
from xprof_tags._base.pickling import stored_in_pickles
from xprof_tags._runtime.router import ROUTER

#: The methods that a subclass wraps, and their labels. A layer's `__call__` has None, and finds
#: its tags on the instance. So layers of one class share a subclass, and their compiled code.
Plan = tuple[tuple[str, Label | None], ...]
_PLAN = "_xprof_tags_plan"
_classes: weakref.WeakValueDictionary[tuple[type, Plan], type] = weakref.WeakValueDictionary()


def annotate(obj: Any, labels: Mapping[str, Label], replace: bool) -> None:
    """Give each method its label. One that has a range already keeps it, unless `replace`."""
    before = dict(vars(type(obj)).get(_PLAN, ()))
    plan, own = dict(before), getattr(obj, "__dict__", {})
    changes: dict[str, object] = {}
    for method, label in labels.items():
        if method == "__call__" and hasattr(type(obj), "forward") and hasattr(obj, "__dict__"):
            plan[method] = None
            if replace or layer_calls.FROM_ANNOTATE not in own:
                changes[layer_calls.FROM_ANNOTATE] = (label, layer_calls.LayerCall)
            continue
        if hasattr(type(obj), method) and (replace or method not in before):
            plan[method] = label
        # A method on the instance hides the class's. A learning-rate scheduler gives an optimizer
        # such a `step`, which calls ours only if ours was there first.
        shadow = None if method.startswith("__") else own.get(method)
        if shadow is not None and (method not in before or wrappers.is_wrapper(shadow)):
            changes[method] = wrappers.wrap_callable(shadow, label, replace, picklable=True)
        elif method not in plan:
            changes[method] = wrappers.stand_in(getattr(obj, method), label)  # from `__getattr__`
    if changes:
        vars(obj)  # Raises before anything has changed, if the object has no `__dict__`.
    _set_plan(obj, plan)
    own.update(changes)


def wrap_layer_call(layer: Any) -> None:
    _set_plan(layer, {**dict(vars(type(layer)).get(_PLAN, ())), "__call__": None})


def unwrap_layer_call(layer: Any) -> None:
    plan = dict(vars(type(layer)).get(_PLAN, ()))
    if plan.get("__call__", True) is None and layer_calls.FROM_ANNOTATE not in vars(layer):
        del plan["__call__"]
        _set_plan(layer, plan)


def _set_plan(obj: object, plan: Mapping[str, Label | None]) -> None:
    """Change `obj`'s class to the subclass for `plan`, or back if `plan` is empty."""
    cls = type(obj)
    base = _unannotated(cls)
    if ("__call__", None) in getattr(base, _PLAN, ()):  # Another library has subclassed ours.
        plan = {method: label for method, label in plan.items() if method != "__call__"}
    key = (base, tuple(sorted(plan.items(), key=lambda item: item[0])))
    wanted = base if not plan else _classes.get(key) or _classes.setdefault(key, _subclass(*key))
    if wanted is not cls:
        object.__setattr__(obj, "__class__", wanted)


def _subclass(base: Any, plan: Plan) -> type:
    def __reduce_ex__(self: object, protocol: int) -> Any:
        value = base.__reduce_ex__(self, protocol)
        if isinstance(value, str) or type(self) is not cls:
            return value
        make, *arguments = (base if part is cls else part for part in (value[0], *value[1]))
        if getattr(make, "__self__", None) is cls:  # a class method
            make = getattr(base, make.__name__)
        return (rebuild, (plan, make, *arguments), *value[2:])

    def __new__(wanted: type, /, *args: Any, **kwargs: Any) -> Any:
        # A `__new__` may count on its class's place in the MRO, as FSDP2's does when a Sequential
        # is sliced. So it is called as if this subclass didn't exist.
        if wanted is not cls:
            return super(cls, wanted).__new__(wanted, *args, **kwargs)  # type: ignore[arg-type]
        obj = base.__new__(base, *args, **kwargs)
        if type(obj) is base:
            object.__setattr__(obj, "__class__", cls)
        return obj

    namespace = {
        "__slots__": (),  # An instance can only change to a class with the same layout.
        "__module__": base.__module__,
        "__qualname__": base.__qualname__,
        "__doc__": base.__doc__,
        "__reduce_ex__": __reduce_ex__,
    }
    if dataclasses.is_dataclass(base) and vars(base).get("__eq__"):
        namespace |= {"__eq__": _equality(base), "__hash__": base.__hash__}
    if isinstance(base.__new__, FunctionType):
        namespace["__new__"] = __new__
    for method, label in plan:
        wrapper = functions.wrap_method(base, method, label) if label else _layer_call(base)
        namespace[method] = wrapper
    cls: type = type(base)(base.__name__, (base,), namespace)
    delattr(cls, "__slots__")
    setattr(cls, _PLAN, plan)
    return cls


def _equality(base: Any) -> Callable[[object, object], Any]:
    """An `__eq__` for a dataclass, whose own needs exactly the same class on both sides."""
    names = [field.name for field in dataclasses.fields(base) if field.compare]

    def __eq__(self: object, other: object) -> Any:
        answer = base.__eq__(self, other)
        if answer is NotImplemented and _unannotated(type(other)) is base:
            return [getattr(self, name) for name in names] == [getattr(other, n) for n in names]
        return answer

    return __eq__


def _unannotated(cls: type) -> type:
    return cls.__bases__[0] if _PLAN in vars(cls) else cls


@stored_in_pickles
def rebuild(plan: Plan, make: Callable[..., object], *arguments: object) -> object:
    """Unpickle an object of the original class, and annotate it again."""
    obj = make(*arguments)
    _set_plan(obj, dict(plan))
    return obj


def _layer_call(base: Any) -> Callable[..., Any]:
    # `base.__call__` is looked up each time, because torch.fx replaces it while it traces.
    def __call__(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if compile_guard.compiling():
            return base.__call__(self, *args, **kwargs)
        if automatic.installation is not None:  # Its `forward` belongs around the layer's tags.
            return automatic.installation.as_layer_call(self, call_in_ranges)(self, *args, **kwargs)
        if not ROUTER.may_record[0]:
            return base.__call__(self, *args, **kwargs)
        return call_in_ranges(self, *args, **kwargs)

    def call_in_ranges(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        calls = layer_calls.enter(self, layer_calls.FROM_ANNOTATE, layer_calls.FROM_ANNOTATE_LAYERS)
        try:
            output = base.__call__(self, *args, **kwargs)
        except BaseException as error:
            for call in reversed(calls):
                call.leave(None, error)
            raise
        for call in reversed(calls):
            call.leave(output, None)
        return output

    return functions.with_own_code(__call__, base.__name__)
