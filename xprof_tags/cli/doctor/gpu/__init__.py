"""`doctor --gpu`: checks the report against short loops whose right answers are known.

| module | job |
|---|---|
| this one | starts a process for each framework, and prints what they find |
| `probe` | is that process |
| `timing`, `memory` | the checks |
| `work` | GPU work of a chosen length, and its true time |
| `recording` | the answers under test: a recorded loop's report |
| `results` | compares the two |
"""

from __future__ import annotations

import os
import platform
import re
import tempfile
from collections import Counter
from collections.abc import Iterator

from xprof_tags import __version__
from xprof_tags._base import environment
from xprof_tags._settings import config, registry
from xprof_tags.analysis.model.text import visible
from xprof_tags.cli.doctor import child
from xprof_tags.cli.doctor.gpu import probe
from xprof_tags.cli.doctor.gpu.results import FAIL, PASS, SKIPPED, UNSURE, Result

_TIMEOUT_S = 60
#: The output is for a public bug report, and a framework's error may name a user's folder.
_PATH = re.compile(r"\S*[/\\]\S+")


def main() -> int:
    system = f"{platform.system()} {platform.machine()}"
    print(f"xprof-tags {__version__}, Python {platform.python_version()}, {system}\n", flush=True)
    counts: Counter[str | None] = Counter()
    for name in registry.FRAMEWORKS:
        for result in _examine(name):
            counts[result.verdict] += 1
            for line in result.lines:
                print(visible(_PATH.sub("<path>", line)), flush=True)

    totals = f"{counts[PASS]} passed, {counts[FAIL]} failed"
    totals += "".join(f", {counts[each]} {each}" for each in (UNSURE, SKIPPED) if counts[each])
    if counts[FAIL]:
        print(f"\n{totals}. Please report this, with the output above.")
        return 1
    if counts[UNSURE]:
        print(f"\n{totals}. Try again when no other program uses the GPU or the CPUs.")
        return 2
    if not counts[PASS]:
        print("\nNothing was checked. This needs a GPU, and a CUDA build of a framework.")
        return 2
    print(f"\n{totals}.")
    return 0


def _examine(name: str) -> Iterator[Result]:
    if not registry.is_installed(name):
        yield Result(None, [f"{name}: not installed"])
        return
    with tempfile.TemporaryDirectory() as folder:
        variables = _with_default_settings()
        answer = child.run(probe.check, name, folder, timeout_s=_TIMEOUT_S, environment=variables)
    yield from map(Result._make, answer.messages)
    subject = "  the next check" if answer.messages else f"{name}'s start"
    if answer.has_timed_out:
        yield Result(FAIL, [f"{subject}: {FAIL} (stopped after {_TIMEOUT_S} s in all)"])
    elif answer.crash:
        yield Result(FAIL, [f"{subject}: {FAIL} (crashed: {answer.crash})"])


def _with_default_settings() -> dict[str, str]:
    """The environment without the user's settings, a launcher's ranks or an attached tool."""
    dropped = {
        *config.VARIABLES.values(),
        *config.SHARED_VARIABLES.values(),
        *environment.RANK_VARIABLES,
        "NVTX_INJECTION64_PATH",
    }
    kept = {name: value for name, value in os.environ.items() if name not in dropped}
    return {**kept, config.CONFIG_VARIABLE: os.devnull}
