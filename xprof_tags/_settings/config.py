"""Settings: a keyword wins over the environment, then the TOML file, then the default."""

from __future__ import annotations

import io
import operator
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

from xprof_tags._base import log
from xprof_tags._base.pickling import stored_in_pickles
from xprof_tags._settings import registry

CONFIG_VARIABLE = "XPROF_TAGS_CONFIG"
CONFIG_FILE = "xprof_tags.toml"
RECORDERS = ("trace", "framework", "cprofile")


class ConfigError(ValueError):
    """A setting is invalid. The message names it, where it came from and what is valid.

    Example:
        >>> from xprof_tags import ConfigError, Profiler
        >>> try:
        ...     Profiler(stop_step=-1)
        ... except ConfigError as error:
        ...     print(error)
        stop_step=-1, from a keyword of Profiler(): Use a whole number, 0 or more, or 'none'.
    """

    __module__ = "xprof_tags"  # for tracebacks and pickles


@stored_in_pickles
class Settings(NamedTuple):
    """The parsed settings. Pickles store the fields by position, so add new ones at the end."""

    enabled: bool | None = None  # None: only while a tool is attached
    start_step: int | Literal["manual", "request"] | None = None
    stop_step: int | None = None
    backend: str = "auto"
    record: tuple[str, ...] | None = None  # None: `trace`, unless a tool is attached
    output_dir: str = "xprof_out"
    ranks: tuple[range, ...] | None = None  # None: all
    auto_color: bool = False
    sync: bool = False
    operators: bool = False
    device_time: bool | None = None  # None: on, unless a tool is attached
    memory: bool = False
    auto_tag: bool = False
    lines: bool = True


class _Invalid(Exception):
    """Raised by a parser. The message says which values are valid."""


def _word(value: object) -> str:
    return str(value).strip().lower()


def _words(value: object) -> list[str]:
    """The items of a list, or of a string with commas or spaces. `4 - 7` is one item."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        value = ",".join(map(str, value))
    return "-".join(part.strip() for part in _word(value).split("-")).replace(",", " ").split()


def _parse_flag(value: object) -> bool:
    if _word(value) in ("1", "true", "yes", "on"):
        return True
    if _word(value) in ("0", "false", "no", "off"):
        return False
    raise _Invalid("Use 1, true, yes or on; or 0, false, no or off")


def _parse_step(value: Any, other_choices: str) -> int:
    try:
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        step = int(value) if isinstance(value, str) else operator.index(value)
        if step >= 0 and not isinstance(value, bool):
            return step
    except (TypeError, ValueError):
        pass
    raise _Invalid(f"Use a whole number, 0 or more{other_choices}")


def _parse_start_step(value: object) -> int | str:
    if _word(value) in ("manual", "request"):
        return _word(value)
    return _parse_step(value, ", or 'manual' or 'request'")


def _parse_stop_step(value: object) -> int | None:
    return None if _word(value) == "none" else _parse_step(value, ", or 'none'")


def _parse_backend(value: object) -> str:
    name = registry.ALIASES.get(_word(value), _word(value))
    if name in registry.FRAMEWORKS:
        if not registry.is_installed(name):
            raise _Invalid(f"{name} isn't installed. Install it, or use 'auto' or 'nvtx'")
    elif name not in ("auto", registry.NO_FRAMEWORK) and name not in registry.plugins():
        names = ["auto", *registry.FRAMEWORKS, registry.NO_FRAMEWORK, *registry.plugins()]
        raise _Invalid(f"Use one of {', '.join(names)}")
    return name


def _parse_record(value: object) -> tuple[str, ...] | None:
    words = _words(value)
    if words == ["auto"]:
        return None
    if words == ["none"]:
        return ()
    if not set(words) <= set(RECORDERS):
        raise _Invalid(f"Use auto, none, or any of {', '.join(RECORDERS)}")
    return tuple(dict.fromkeys(words))


def _parse_folder(value: object) -> str:
    if not isinstance(value, str | os.PathLike) or "\0" in os.fsdecode(value):
        raise _Invalid("Use the path of a folder")
    return os.path.expanduser(os.fsdecode(value).strip())


def _parse_ranks(value: object) -> tuple[range, ...] | None:
    words = _words(value)
    if words == ["all"]:
        return None
    spans = []
    for word in words or [""]:
        first, dash, last = word.partition("-")
        last = last if dash else first
        if not (first.isdecimal() and last.isdecimal() and int(first) <= int(last)):
            raise _Invalid("Use 'all', or ranks and spans such as 0 or 0,4-7")
        spans.append(range(int(first), int(last) + 1))
    return tuple(spans)


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "enabled": _parse_flag,
    "start_step": _parse_start_step,
    "stop_step": _parse_stop_step,
    "backend": _parse_backend,
    "record": _parse_record,
    "output_dir": _parse_folder,
    "ranks": _parse_ranks,
    "auto_color": _parse_flag,
    "operators": _parse_flag,
    "sync": _parse_flag,
    "device_time": _parse_flag,
    "memory": _parse_flag,
    "auto_tag": _parse_flag,
    "lines": _parse_flag,
}
#: Each setting's environment variable.
VARIABLES = {key: f"XPROF_TAGS_{key.upper()}" for key in _PARSERS}
#: The variables of NVIDIA's DeepLearningExamples, which are read where ours aren't set. The library
#: never sets them: a script that hasn't been ported obeys them too, and may leave its loop.
SHARED_VARIABLES = {
    "enabled": "ENABLE_PROFILE",
    "start_step": "PROFILE_START_STEP",
    "stop_step": "PROFILE_STOP_STEP",
}


def resolve(
    keywords: Mapping[str, object], source: str = "a keyword of Profiler()"
) -> tuple[Settings, dict[str, str]]:
    """Return the settings, and where each one that isn't a default came from.

    `source` is what error messages call the place that `keywords` came from.
    """
    path, table = _read_file()
    given = [(key, value, f"the file {path}") for key, value in table.items()]
    given += [
        (key, os.environ.get(variable), f"the environment variable {variable}")
        for key, variable in (*SHARED_VARIABLES.items(), *VARIABLES.items())
    ]
    given += [(key, value, source) for key, value in keywords.items()]

    chosen: dict[str, object] = {}
    origins: dict[str, str] = {}
    for key, value, origin in given:
        if key not in _PARSERS:
            raise ConfigError(
                f"{key!r}, from {origin}, is not a setting. The settings are {', '.join(_PARSERS)}."
            )
        if value is not None and not (isinstance(value, str) and not value.strip()):
            chosen[key], origins[key] = value, origin

    values = {}
    for key, value in chosen.items():
        try:
            values[key] = _PARSERS[key](value)
        except _Invalid as advice:
            raise ConfigError(f"{key}={value!r}, from {origins[key]}: {advice}.") from None
    settings = Settings(**values)

    start, stop = settings.start_step, settings.stop_step
    if isinstance(start, int) and stop is not None and stop < start:
        raise ConfigError(
            f"stop_step={stop}, from {origins['stop_step']}, is below start_step={start}, from "
            f"{origins['start_step']}. stop_step is the first step after the window."
        )
    if start == "request":
        settings = _adapt_to_requests(settings, origins)
    try:  # The path is made absolute now, so that a later chdir doesn't scatter the files.
        return settings._replace(output_dir=os.path.abspath(settings.output_dir)), origins
    except OSError:  # The working folder has been deleted. The recorder will warn.
        return settings, origins


def _adapt_to_requests(settings: Settings, origins: dict[str, str]) -> Settings:
    """A job that waits for `xprof-tags capture` is on unless told otherwise, and never stops."""
    enabled = settings.enabled is not False
    if enabled and settings.stop_step is not None:
        log.warn_once(
            "request stop",
            f"stop_step={settings.stop_step}, from {origins['stop_step']}, is ignored, because "
            "start_step is 'request'. Set a capture's length with `xprof-tags capture --count`.",
        )
    return settings._replace(enabled=enabled, stop_step=None)


def parse_record(value: str, source: str) -> tuple[str, ...] | None:
    """Parse a list of recorders alone, with no other settings. `source` is as for `resolve`."""
    try:
        return _parse_record(value)
    except _Invalid as advice:
        raise ConfigError(f"record={value!r}, from {source}: {advice}.") from None


def _read_file() -> tuple[str, dict[str, object]]:
    """The config file's path and its keys, which are empty if there is no file."""
    named = os.environ.get(CONFIG_VARIABLE, "").strip()
    path = os.path.expanduser(named) or CONFIG_FILE
    if not named and not os.path.isfile(path):
        return path, {}
    from json import detect_encoding

    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    where = f"The config file {path}" + (f", named by {CONFIG_VARIABLE}," if named else "")
    try:
        with open(path, "rb") as file:
            raw = file.read()
        # Windows editors add a BOM, and PowerShell's `>` writes UTF-16.
        table = tomllib.loads(io.TextIOWrapper(io.BytesIO(raw), detect_encoding(raw)).read())
    except OSError as error:
        raise ConfigError(f"{where} can't be read: {error.strerror}.") from None
    except UnicodeError:
        raise ConfigError(f"{where} isn't UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{where} isn't valid TOML: {error}.") from None

    found: dict[str, object] = {}
    for key, value in table.items():
        name = _word(key).replace("-", "_")
        if name in found:
            raise ConfigError(f"{where} sets {name} twice. Keep one.")
        found[name] = value
    return path, found
