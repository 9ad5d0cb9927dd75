"""Ways to reach NVTX and the CUDA profiler without a framework."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from xprof_tags._base import log

#: The `nvtx` package keeps every name for good, at about 1 kB each.
NAME_LIMIT = 10_000
#: Room beyond the limit for tags without their `Iter-N-`.
STEM_LIMIT = NAME_LIMIT + 1_000
OVERFLOW = "(too many names)"

_registered: set[str] = set()


class Unavailable(Exception):
    """This process lacks what a fallback needs. The message says what."""


@cache
def domain(name: str | None = None) -> Any:
    """A domain of the `nvtx` package."""
    try:
        import nvtx
    except ImportError:
        raise Unavailable("the nvtx package isn't installed; `pip install nvtx` adds it") from None
    if not nvtx.enabled():
        raise Unavailable("NVTX_DISABLE is set")
    found = nvtx.get_domain(name)
    if not isinstance(found, nvtx.Domain):
        raise Unavailable("the attached tool doesn't hear it; nsys 2022.4 is too old, so upgrade")
    return found


def admits(name: str) -> bool:
    """Whether the package may be given `name` as it is."""
    if name in _registered or len(_registered) < NAME_LIMIT:
        return True
    log.warn_once(
        "names",
        f"{NAME_LIMIT:,} distinct names have gone through the nvtx package, which keeps each for "
        "good. New ones lose their colour, or else their 'Iter-N-'. Narrow the window, or keep "
        "changing values out of names.",
    )
    return False


def package_call(
    method: str, label: str, color: int | None, stem: str, step: int | None
) -> Callable[[], Any]:
    """A call of one of the default domain's methods, with its arguments made ready."""
    default = domain()
    payload = None
    if not admits(label):
        label = stem if stem in _registered or len(_registered) < STEM_LIMIT else OVERFLOW
        payload = step
    _registered.add(label)
    argb = None if color is None else color | 0xFF000000  # the package adds no alpha
    attributes = default.get_event_attributes(label, argb, None, payload)
    return partial(getattr(default, method), attributes)


def forget_names() -> None:
    """After a fork, names that the parent registered would show up as other names."""
    if domain.cache_info().currsize:
        import nvtx

        nvtx.Domain.get_registered_string.cache_clear()
    _registered.clear()


@cache
def nvtx_library() -> Any:
    """The NVTX 2 library that Paddle and MXNet use. Old tools hear it, unlike the package."""
    import ctypes

    for name in ("libnvToolsExt.so.1", "libnvToolsExt.so"):
        try:
            library = ctypes.CDLL(name)
        except OSError:
            continue
        library.nvtxRangeStartA.restype = ctypes.c_uint64
        library.nvtxRangeEnd.argtypes = [ctypes.c_uint64]
        return library
    raise Unavailable("libnvToolsExt isn't on the library path")


def library_call(function: str, label: str) -> Callable[[], Any]:
    return partial(getattr(nvtx_library(), function), label.encode())


def cuda_profiler(verb: str) -> None:
    """`Start` or `Stop` the profiler through a CUDA library that is loaded already."""
    import ctypes

    libraries = [(f"libcudart.so{version}", "cuda") for version in (".13", ".12", ".11.0", "")]
    for name, prefix in [*libraries, ("libcuda.so.1", "cu")]:
        try:
            library = ctypes.CDLL(name, os.RTLD_NOLOAD)
        except (OSError, AttributeError):
            continue
        function = f"{prefix}Profiler{verb}"
        if status := getattr(library, function)():
            raise RuntimeError(f"{function} returned CUDA error {status}")
        return
    raise Unavailable("no CUDA library is loaded in this process")
