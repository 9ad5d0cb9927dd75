"""The doctor's findings: the settings, nsys, and each backend."""

from __future__ import annotations

import json
import platform
import signal
import subprocess
import sys
from collections.abc import Iterator

from xprof_tags import __version__
from xprof_tags._base import nsys_program
from xprof_tags._settings import config, registry
from xprof_tags.cli.doctor import probe

_RUN_PROBE = f"import sys, {probe.__name__} as probe; probe.main(sys.argv[1])"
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
    command = [sys.executable, "-c", _RUN_PROBE, name]
    try:
        done = subprocess.run(command, capture_output=True, timeout=_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        yield f"{name}: no answer in {_TIMEOUT_S} s"
        return
    output = done.stdout.decode(errors="replace").splitlines()
    lines = [
        json.loads(line[len(probe.PREFIX) :]) for line in output if line.startswith(probe.PREFIX)
    ]
    yield from filter(None, lines)
    if probe.FINISHED not in lines:
        code = done.returncode
        how = f"{signal.strsignal(-code)}" if code < 0 else f"exit code {code}"
        yield (
            f"  crashed in the next hook ({how})" if lines else f"{name}: crashed on import ({how})"
        )
