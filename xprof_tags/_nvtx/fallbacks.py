"""Ways to reach NVTX and the CUDA profiler without a framework."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from xprof_tags._base import log
from xprof_tags._base.names import Tag
from xprof_tags.backend import Unavailable

#: The `nvtx` package keeps every name for good, at about 1 kB each, so their number is limited.
NAME_LIMIT = 10_000
#: Past `NAME_LIMIT`, tags lose their `Iter-N-`. This leaves room for the names without it.
SHORT_NAME_LIMIT = NAME_LIMIT + 1_000
OVERFLOW_NAME = "(too many names)"

_registered_names: set[str] = set()
_DRIVER_SEARCH_EVERY_S = 0.1
_driver: Any = None
_next_driver_search_at = 0.0


@cache
def domain(name: str | None = None) -> Any:
    """A domain of the `nvtx` package. Call it only when a tool is attached."""
    try:
        import nvtx
    except ImportError:
        raise Unavailable("it isn't installed. Install it with `pip install nvtx`") from None
    if not hasattr(getattr(nvtx, "Domain", None), "get_event_attributes"):
        raise Unavailable("this version is too old. Upgrade it with `pip install -U nvtx`")
    if not nvtx.enabled():
        raise Unavailable("NVTX_DISABLE is set")
    found = nvtx.get_domain(name)
    return found if isinstance(found, nvtx.Domain) else _domain_for_old_nsys(nvtx, name)


def _domain_for_old_nsys(nvtx: Any, name: str | None) -> Any:
    """Make a domain without the package's check that the tool has enabled it.

    nsys 2024.3 and older record every event, but don't implement that check. The package takes
    their silence for a no, and returns a domain that does nothing.
    """
    try:
        forced = object.__new__(nvtx.Domain)
        forced.handle = nvtx._lib.lib.DomainHandle(name)
        forced.__init__(name)
    except Exception as error:
        raise Unavailable(
            f"this version of it sends no events to the attached tool ({log.cause(error)}). "
            "Upgrade to nsys 2025.1 or later, or run `pip install nvtx==0.2.17`"
        ) from error
    return forced


def has_room_for(name: str) -> bool:
    """Whether the package can be given `name` without passing `NAME_LIMIT`."""
    if name in _registered_names or len(_registered_names) < NAME_LIMIT:
        return True
    log.warn_once(
        "names",
        f"{NAME_LIMIT:,} distinct names have gone through the nvtx package, which keeps each for "
        "good. New ones lose their colour, or else their 'Iter-N-'. Narrow the window, or keep "
        "changing values out of names.",
    )
    return False


def prepare_package_call(
    method: str, tag: Tag, step: int | None, color: int | None
) -> Callable[[str], Any]:
    """Bind one of the default domain's methods to an event. The result ignores its argument."""
    default_domain = domain()
    name, payload = tag.label(step), None
    if not has_room_for(name):
        has_room = tag.name in _registered_names or len(_registered_names) < SHORT_NAME_LIMIT
        name, payload = (tag.name if has_room else OVERFLOW_NAME), step
    _registered_names.add(name)
    argb = None if color is None else color | 0xFF000000  # The package adds no alpha.
    attributes = default_domain.get_event_attributes(name, argb, None, payload)
    emit = getattr(default_domain, method)
    return lambda _: emit(attributes)


def forget_names_after_fork() -> None:
    """In a forked child, names that the parent had registered would show up as other names."""
    if domain.cache_info().currsize:
        import nvtx

        nvtx.Domain.get_registered_string.cache_clear()
    _registered_names.clear()


@cache
def nvtx_library() -> Any:
    """The NVTX 2 library, which Paddle and MXNet use too."""
    import ctypes

    for name in ("libnvToolsExt.so.1", "libnvToolsExt.so"):
        try:
            library = ctypes.CDLL(name)
        except OSError:
            continue
        library.nvtxRangeStartA.restype = ctypes.c_uint64
        library.nvtxRangeEnd.argtypes = [ctypes.c_uint64]
        return library
    raise Unavailable("it isn't on the library path")


def _loaded_cuda_driver() -> Any:
    """The driver's library, if something else has loaded it."""
    global _driver, _next_driver_search_at
    # A search that fails takes 0.1 ms, which is too much for every step of a job with no GPU.
    if _driver is None and time.monotonic() >= _next_driver_search_at:
        import ctypes

        _next_driver_search_at = time.monotonic() + _DRIVER_SEARCH_EVERY_S
        with suppress(OSError, AttributeError, TypeError):
            process = ctypes.CDLL(None)  # A preloaded library comes first, as for frameworks.
            is_global = hasattr(process, "cuCtxGetCurrent")
            _driver = process if is_global else ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    return _driver


def _devices_with_context(driver: Any) -> list[int]:
    """Until CUDA is initialised, the driver's calls only return an error."""
    import ctypes

    count, flags, is_active = ctypes.c_int(), ctypes.c_uint(), ctypes.c_int()
    if driver is None or driver.cuDeviceGetCount(ctypes.byref(count)) != 0:
        return []
    get_state = driver.cuDevicePrimaryCtxGetState
    return [
        device
        for device in range(count.value)
        if get_state(device, ctypes.byref(flags), ctypes.byref(is_active)) == 0 and is_active.value
    ]


def any_cuda_context() -> bool:
    return bool(_devices_with_context(_loaded_cuda_driver()))


def has_cuda_context() -> bool:
    """Whether a CUDA call on this thread would find a context."""
    import ctypes

    driver, context = _loaded_cuda_driver(), ctypes.c_void_p()
    if driver is not None and driver.cuCtxGetCurrent(ctypes.byref(context)) == 0 and context.value:
        return True
    return 0 in _devices_with_context(driver)  # A thread with no context would use GPU 0.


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
