"""Gets the answers under test as a user would: it records a loop, and reads the report."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Callable
from logging.handlers import BufferingHandler
from typing import Any, NamedTuple

from xprof_tags import Profiler, analysis


class Recording(NamedTuple):
    #: The report, as its JSON has it.
    report: dict[str, Any]
    #: What the library logged meanwhile.
    warnings: list[str]

    def tag(self, name: str) -> dict[str, Any]:
        tags: dict[str, dict[str, Any]] = {tag["name"]: tag for tag in self.report["tags"]}
        return tags[name]


class Recorder:
    def __init__(self, backend: str, folder: str) -> None:
        self._backend, self._folder = backend, folder
        # The library logs each warning once, so those of earlier loops are kept.
        self._log = BufferingHandler(capacity=100)
        self._log.setLevel(logging.WARNING)
        logging.getLogger("xprof_tags").addHandler(self._log)

    def record(
        self, step: Callable[[Profiler], None], steps: int, *, memory: bool = False
    ) -> Recording:
        folder = tempfile.mkdtemp(dir=self._folder)
        with Profiler(
            enabled=True, backend=self._backend, output_dir=folder, memory=memory
        ) as prof:
            for number in range(steps):
                prof.profile_setup(number)
                step(prof)
        return Recording(analysis.load(folder), [each.getMessage() for each in self._log.buffer])
