"""Runs a probe in a process of its own, so that a framework's crash or hang is only a finding."""

from __future__ import annotations

import json
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

#: Sets a probe's lines apart from what a framework prints. JSON follows it.
_PREFIX = "xprof_tags doctor: "


class Answer(NamedTuple):
    #: What the probe yielded before it ended.
    messages: list[Any]
    #: How the process died, such as `Segmentation fault`, if it did.
    crash: str | None = None
    has_timed_out: bool = False


def run(
    probe: Callable[..., Iterable[object]],
    *arguments: str,
    timeout_s: float,
    environment: Mapping[str, str] | None = None,
) -> Answer:
    """Call `probe`, a module's function that yields JSON values, in a new Python."""
    program = (
        f"import sys, {__name__} as child; from {probe.__module__} import {probe.__name__}; "
        f"child.send({probe.__name__}(*sys.argv[1:]))"
    )
    command = [sys.executable, "-c", program, *arguments]
    try:
        done = subprocess.run(command, capture_output=True, timeout=timeout_s, env=environment)
        output, code = done.stdout, done.returncode
    except subprocess.TimeoutExpired as expired:
        output, code = expired.stdout or b"", None
    lines = output.decode(errors="replace").splitlines()
    messages = [json.loads(line[len(_PREFIX) :]) for line in lines if line.startswith(_PREFIX)]
    if messages[-1:] == [None]:
        return Answer(messages[:-1])
    if code is None:
        return Answer(messages, has_timed_out=True)
    return Answer(messages, signal.strsignal(-code) if code < 0 else f"exit code {code}")


def send(messages: Iterable[object]) -> None:
    """The child's side. A last message of None says that the probe has finished."""
    for message in messages:
        print(f"\n{_PREFIX}{json.dumps(message)}", flush=True)
    print(f"\n{_PREFIX}null", flush=True)
