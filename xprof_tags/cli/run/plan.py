"""Turns the options of `run` into settings and a command."""

from __future__ import annotations

import os
import secrets
import shlex
import time
from dataclasses import dataclass

from xprof_tags import ConfigError, _config
from xprof_tags._base import names, nsys_program
from xprof_tags.analysis.steps import Span

#: nsys 2022.4 doesn't hear the nvtx package, and so never sees the window. 2023 is untried.
_FIRST_WITH_TRIGGER = (2024, 1)
#: Flags that have two spellings.
_LONG = {"-t": "--trace", "-s": "--sample", "-c": "--capture-range", "-p": "--nvtx-capture"}


@dataclass
class Run:
    command: list[str]
    #: What goes before the command. Empty for the built-in trace.
    nsys: list[str]
    environment: dict[str, str]
    folder: str
    notes: list[str]
    #: What nsys said, if it failed after the job had started.
    failure: str | None = None

    def __str__(self) -> str:
        settings = [f"{name}={shlex.quote(value)}" for name, value in self.environment.items()]
        return " ".join([*settings, shlex.join(self.nsys + self.command)])

    def left_files(self) -> bool:
        return os.path.isdir(self.folder) and bool(os.listdir(self.folder))


def make(
    command: list[str],
    *,
    steps: Span | None,
    backend: str | None,
    tool: str,
    record: str | None,
    output: str | None,
    until_exit: bool,
    nsys_flags: list[str],
) -> Run:
    # The job may have another Python, with frameworks and plug-ins that this one lacks.
    given = {"enabled": True, "backend": "auto", "record": record, "output_dir": output}
    if steps is not None:
        given |= {"start_step": steps[0] or 0, "stop_step": steps[1] or 10**18}
    settings = _config.resolve(given, "an option of `run`")[0]
    name = f"run-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"
    folder = os.path.join(settings.output_dir, name)
    values: dict[str, object] = {"enabled": 1, "output_dir": folder}
    values |= {key: value for key, value in (("backend", backend), ("record", record)) if value}
    if steps is not None:
        values |= {"start_step": steps[0] or 0, "stop_step": steps[1] or ""}

    nsys = None if tool == "builtin" else nsys_program.find()
    version = nsys and nsys_program.version(nsys)
    notes, prefix = [], []
    if nsys and version:
        is_old = version < _FIRST_WITH_TRIGGER
        if is_old:
            notes.append(
                f"nsys {version[0]}.{version[1]} is too old to see the window, so it records the "
                "whole run. The built-in trace records the window beside it."
            )
            values["record"] = ",".join({"trace": None, **dict.fromkeys(settings.record or ())})
        capture = None if steps is None or is_old else "none" if until_exit else "stop"
        prefix = [nsys, "profile", *_nsys_flags(folder, capture, not is_old, nsys_flags)]
    else:
        why = f"{nsys} won't run" if nsys else "nsys isn't on PATH"
        why = "--tool is builtin" if tool == "builtin" else why
        if tool == "nsys" or nsys_flags:
            wanted = (
                f"{nsys_flags[0]} is no option of `run`, and can't go to nsys"
                if nsys_flags
                else "--tool nsys can't be used"
            )
            raise ConfigError(f"{wanted}: {why}.")
        if nsys:
            notes.append(f"{why}, so the built-in trace is used.")
        if not (settings.record or record):
            values["record"] = "trace"
    environment = {_config.FIELDS[key][0]: str(value) for key, value in values.items()}
    return Run(command, prefix, environment, folder, notes)


def _nsys_flags(folder: str, capture_end: str | None, export: bool, theirs: list[str]) -> list[str]:
    """Ours, less those that the user has given, and then the user's."""
    given = {_LONG.get(flag[:2], flag.partition("=")[0]) for flag in theirs}
    ours = {"--trace": "cuda,nvtx", "--sample": "none", "--cpuctxsw": "none"}
    if capture_end is not None and "--capture-range" not in given:
        ours |= {"--capture-range": "nvtx", "--nvtx-capture": f"{names.WINDOW}@{names.DOMAIN}"}
    if "--capture-range" in given | ours.keys():
        ours["--capture-range-end"] = capture_end or "stop"  # By default, nsys kills the job.
    if export:
        ours["--export"] = "sqlite"
    ours["--output"] = os.path.join(folder, "capture").replace("%", "%%")
    return [f"{flag}={value}" for flag, value in ours.items() if flag not in given] + theirs
