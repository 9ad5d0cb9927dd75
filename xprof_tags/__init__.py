"""One profiling annotation API for PyTorch, PaddlePaddle and MXNet.

A `Profiler` has the settings and the steps. The functions here annotate for whichever Profiler is
the newest at each call. If there is none, one is made from the environment.
"""

from __future__ import annotations

from collections.abc import Iterable as _Iterable
from typing import TypeVar as _TypeVar

from xprof_tags import _pickles, colors, testing  # noqa: F401
from xprof_tags._annotate import automatic as _automatic
from xprof_tags._annotate import by_name as _by_name
from xprof_tags._annotate.layers import LayerTags as _LayerTags
from xprof_tags._annotate.sources import Color as _Color
from xprof_tags._base import compile_guard as _compile_guard
from xprof_tags._profiler import Annotations as _Annotations
from xprof_tags._profiler import Profiler
from xprof_tags._routing.ranges import Range as _Range
from xprof_tags._routing.router import ROUTER as _ROUTER
from xprof_tags._runtime.fast_paths import COLORED as _COLORED
from xprof_tags._settings.config import ConfigError
from xprof_tags.backend import Backend

__version__ = "0.2.0"
__all__ = [
    "Backend",
    "ConfigError",
    "Profiler",
    "annotate",
    "annotate_layers",
    "colors",
    "mark",
    "range",
    "range_end",
    "range_pop",
    "range_push",
    "range_start",
    "testing",
]

_T = _TypeVar("_T")
_current, _paths = _Annotations(_ROUTER), _ROUTER.paths
_automatic.start_if_environment_asks(_ROUTER)
_by_name.start_if_environment_asks(_ROUTER)


def range(name: object = None, color: _Color = None) -> _Range:
    """Make a range, for `with`, for `async with` or as a decorator.

    In a coroutine, use `async with`. A plain `with` would share the thread's stack of ranges with
    the other tasks.

    An exception closes every range that it passes through, and any pushes inside them. A
    KeyboardInterrupt at the very edge of a block can leave its range open. The next step closes it,
    unless something still refers to it. So if you call `__enter__` by hand, keep the range object
    until you call `__exit__`.

    Args:
        name: Any object. A decorator's default is the name of what it decorates.
        color: An int as 0xRRGGBB, `"#RRGGBB"`, or a name from `xprof_tags.colors`.

    Returns:
        The range. A `with` block is recorded if the window was open at this call. A decorated
        function is recorded whenever the window is open.

    Example:
        >>> with xprof_tags.range("forward", "blue"):
        ...     pass
        >>> @xprof_tags.range("decode")
        ... def decode(sample): ...
    """
    # This repeats the method's cache lookup, as calling it would add a fifth to the cost.
    if _compile_guard.compiling():
        return _compile_guard.null_range(name)  # type: ignore[no-any-return]
    cache: dict[object, _Range] = (
        _paths.ready_ranges if _paths.may_record[0] else _paths.idle_ranges
    )
    try:
        return cache[name if color is None else (_COLORED, name, color)]
    except Exception:
        pass
    return _current.range(name, color)


def range_push(name: object, color: _Color = None) -> None:
    """Open a range on this thread, until `range_pop()`.

    Args:
        name: Any object.
        color: As for `range`.

    Example:
        >>> xprof_tags.range_push("forward")
        >>> xprof_tags.range_pop()
    """
    _current.range_push(name, color)


def range_pop() -> None:
    """Close the newest range that `range_push` opened on this thread.

    With none open, it warns once and does nothing.

    Example:
        >>> xprof_tags.range_push("forward")
        >>> xprof_tags.range_pop()
    """
    _current.range_pop()


def range_start(name: object, color: _Color = None) -> object:
    """Open a range that may overlap others, and may end on another thread.

    Args:
        name: Any object.
        color: As for `range`.

    Returns:
        The handle for `range_end`.

    Example:
        >>> handle = xprof_tags.range_start("upload")
        >>> xprof_tags.range_end(handle)
    """
    return _current.range_start(name, color)


def range_end(handle: object) -> None:
    """Close a range from `range_start`, on any thread. A second call does nothing.

    Args:
        handle: What `range_start` returned.

    Example:
        >>> xprof_tags.range_end(xprof_tags.range_start("upload"))
    """
    _current.range_end(handle)


def mark(name: object, color: _Color = None) -> None:
    """Mark an instant.

    Args:
        name: Any object.
        color: As for `range`.

    Example:
        >>> xprof_tags.mark("checkpoint saved")
    """
    _current.mark(name, color)


def annotate(
    obj: _T,
    name: object = None,
    *,
    color: _Color = None,
    methods: str | _Iterable[str] | None = None,
    recursive: bool = False,
) -> _T:
    """Put a range around each call of a function, a layer or another object.

    A coroutine function's range is around the whole await. That of a generator function or an
    iterable dataset is around the making of each item. A class gets a range for all its instances.
    Annotating an object again replaces its range. To make a range from a name, use `range`.

    An instance of a Python class keeps its class, attributes and hooks, so quantization and
    TorchScript treat it as before. Once profiling is on, the method is wrapped on the class, and
    other instances pass straight through. A function or any other callable gets a wrapper, which
    passes the same `isinstance` checks and has the same attributes.

    - Copies, `DataParallel` replicas and what `multiprocessing` sends to a child keep their ranges.
    - `pickle`, `torch.save` and cloudpickle store the plain object, which loads without this
      library. A layer that a tool makes anew, and a class with its own `__deepcopy__` or
      `__reduce_ex__`, lose their ranges too. A decorated function or class always keeps its range.
    - Those `methods` that aren't a layer's are wrapped at once, so make the Profiler before you
      keep a reference to one.
    - `torch.fx` refuses a wrapped `forward` that takes `**kwargs`, and TorchScript one that uses an
      outer function's variable.
    - An object with `__slots__` and no weak references is freed only when another such object is
      annotated.

    Args:
        obj: What to annotate. The range goes around a function's or a layer's call, an
            optimizer's `step`, or a dataset's `__getitem__` and `__getitems__`.
        name: The range's name. The default is the name of the function or class.
        color: As for `range`.
        methods: The methods to annotate instead. Several are named `name.method`.
        recursive: Also annotate the members of a list, a Compose or a Sequential.

    Returns:
        The annotated object. Always use it: some objects are wrapped, and not changed in place.

    Raises:
        TypeError: `obj` has no such method, or its methods can't be replaced.

    Example:
        >>> sort = xprof_tags.annotate(sorted, "sort")
        >>> sort([2, 1])
        [1, 2]
    """
    return _current.annotate(obj, name, color=color, methods=methods, recursive=recursive)


def annotate_layers(
    model: object, *, name: object = None, depth: int | None = None, backward: bool = False
) -> _LayerTags:
    """Tag a model, and each of its layers with its dotted name.

    The layers stay unchanged, as with `annotate`. After an error in torch's backward pass, the
    backward ranges that were open end only at the next backward pass.

    Args:
        model: A torch Module, a Paddle Layer or a Gluon Block.
        name: The model's own tag. The default is the name of its class.
        depth: How many levels below the model to tag. The default is all.
        backward: Also give each layer a `name.backward` range. It works on PyTorch only.

    Returns:
        An object whose `remove()` takes the tags off again. It is also a context manager.

    Raises:
        TypeError: `model` isn't a layer of any framework.
        ValueError: `depth` is negative, or isn't a whole number.

    Example:
        >>> with xprof_tags.annotate_layers(model, depth=2):  # doctest: +SKIP
        ...     model(batch)
    """
    return _current.annotate_layers(model, name=name, depth=depth, backward=backward)
