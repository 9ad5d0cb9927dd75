"""Turns the options of `run` into a plan: the job's settings, and how to start nsys."""

from __future__ import annotations

import os
import secrets
import shlex
import time
from dataclasses import dataclass
from pathlib import Path

from xprof_tags import ConfigError
from xprof_tags._base import nsys_program, run_journal
from xprof_tags._settings import config
from xprof_tags.analysis.prepare.selection import Span
from xprof_tags.cli.run import auto
from xprof_tags.cli.run.nsys_command import NsysCommand, make_nsys_command


@dataclass(frozen=True)
class Plan:
    command: list[str]
    #: None when the built-in trace records alone.
    nsys: NsysCommand | None
    #: The settings, as variables to add to the job's environment.
    environment: dict[str, str]
    #: A new folder, for this run alone.
    folder: str
    #: What to tell the user before the job starts.
    notes: list[str]
    auto_tag: bool
    #: Whether the window opens only when `xprof-tags capture` asks.
    waits_for_request: bool
    #: Whether the window has a last step, so that the job may go on long after it.
    has_stop: bool
    #: The dotted names of the functions to tag.
    tags: list[str]

    def shell_command(self) -> str:
        """A line for a shell that records the same without `run`."""
        settings = [f"{name}={shlex.quote(value)}" for name, value in self.environment.items()]
        prefix = self.nsys.arguments if self.nsys else []
        return " ".join([*settings, shlex.join(prefix + self.command)])

    def files(self) -> list[Path]:
        """What has been recorded in the folder. The files of `capture` have hidden names."""
        return list(Path(self.folder).glob("[!.]*"))


def make_plan(
    command: list[str],
    *,
    steps: Span | None,
    auto_tag: bool,
    tags: list[str],
    backend: str | None,
    tool: str,
    record: str | None,
    memory: bool,
    output: str | None,
    until_exit: bool,
    nsys_flags: list[str],
) -> Plan:
    """Check the options, and raise ConfigError if one is wrong. Nothing is written yet."""
    # The backend isn't checked: the job may use another Python, with other frameworks.
    to_check = {"enabled": True, "backend": "auto", "record": record, "output_dir": output}
    window = {"start_step": steps[0] or 0, "stop_step": steps[1] or "none"} if steps else {}
    settings = config.resolve(to_check | window, "an option of `run`")[0]
    name = f"run-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"
    folder = os.path.join(settings.output_dir, name)

    nsys, notes = None, []
    program = None if tool == "builtin" else nsys_program.find()
    version = nsys_program.version(program) if program else None
    if program and version:
        nsys = make_nsys_command(
            program,
            version,
            folder,
            window_only=steps is not None,
            until_exit=until_exit,
            user_flags=nsys_flags,
        )
        if nsys.too_old:
            notes.append(
                f"nsys {version[0]}.{version[1]} is too old for `run` to control, so it records "
                "the whole run. The built-in trace records the window beside it."
            )
    else:
        _reject_nsys_options(tool, program, nsys_flags)
        if program:
            notes.append(f"{program} won't run, so the built-in trace is used.")

    values: dict[str, object] = {"enabled": 1, "output_dir": folder, **window}
    if backend:
        values["backend"] = backend
    if memory:
        values["memory"] = 1
    # nsys can lose its NVTX events, and the built-in trace still gives a report. Memory
    # readings are kept there too, and cProfile's file has no tags.
    if nsys or memory or "cprofile" in (settings.record or ()):
        values["record"] = ",".join(dict.fromkeys(["trace", *(settings.record or ())]))
    elif record or not settings.record:
        values["record"] = record or "trace"
    if auto_tag := auto_tag or settings.auto_tag:
        values["auto_tag"] = 1
    environment = {config.VARIABLES[key]: str(value) for key, value in values.items()}
    environment |= nsys.job_environment if nsys else {}
    if tags := list(dict.fromkeys(tags)):
        environment[run_journal.TAGS_VARIABLE] = " ".join(tags)
    if auto_tag or tags:
        environment["PYTHONPATH"] = auto.python_path()
        notes += auto.warnings_for(command)
    waits_for_request = str(settings.start_step) == "request"
    return Plan(
        command,
        nsys,
        environment,
        folder,
        notes,
        auto_tag=auto_tag,
        waits_for_request=waits_for_request,
        has_stop=settings.stop_step is not None,
        tags=tags,
    )


def _reject_nsys_options(tool: str, program: str | None, nsys_flags: list[str]) -> None:
    """There is no nsys to use, so raise if an option needs one."""
    if tool == "builtin":
        reason = "--tool is builtin"
    else:
        reason = f"{program} won't run" if program else "nsys isn't on PATH"
    if nsys_flags:
        raise ConfigError(
            f"{nsys_flags[0]} is not an option of `run`, and can't be passed to nsys: {reason}."
        )
    if tool == "nsys":
        raise ConfigError(f"--tool nsys can't be used: {reason}.")
