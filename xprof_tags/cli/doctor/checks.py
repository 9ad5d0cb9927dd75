"""The doctor's findings: the settings, nsys, and each backend."""

from __future__ import annotations

import platform
from collections.abc import Iterator

from xprof_tags import __version__
from xprof_tags._base import nsys_program
from xprof_tags._settings import config, registry
from xprof_tags.cli.doctor import child, probe

_TIMEOUT_S = 180


def examine() -> Iterator[str]:
    yield f"xprof-tags {__version__}, Python {platform.python_version()}"
    try:
        settings, origins = config.resolve({})
        given = [f"{key}={getattr(settings, key)} ({origin})" for key, origin in origins.items()]
        yield "settings: " + (", ".join(given) or "the defaults")
    except config.ConfigError as error:
        yield f"settings: {error}"
    if (nsys := nsys_program.find()) is None:
        yield "nsys: not found on PATH. The built-in trace works without it."
    elif (version := nsys_program.version(nsys)) is None:
        yield f"nsys: {nsys} won't run or won't give its version"
    else:
        yield f"nsys: {version[0]}.{version[1]}, at {nsys}"
    for name in (*registry.FRAMEWORKS, *registry.plugins(), registry.NO_FRAMEWORK):
        if name in registry.FRAMEWORKS and not registry.is_installed(name):
            yield f"{name}: not installed"
        else:
            yield from _examine_backend(name)


def _examine_backend(name: str) -> Iterator[str]:
    answer = child.run(probe.try_hooks, name, timeout_s=_TIMEOUT_S)
    yield from answer.messages
    if answer.has_timed_out:
        yield f"{name}: no answer in {_TIMEOUT_S} s"
    elif answer.crash and answer.messages:
        yield f"  crashed in the next hook ({answer.crash})"
    elif answer.crash:
        yield f"{name}: crashed on import ({answer.crash})"
