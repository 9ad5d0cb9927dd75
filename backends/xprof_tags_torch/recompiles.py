"""Reads Dynamo's own record of its compilations. Nothing is hooked. All these names are private."""

from __future__ import annotations

import os
import re
import sys
import time
from typing import Any

import torch

from xprof_tags.backend import Recompile

_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
_NUMBER_OF_ENTRY = re.compile(r"^\d+/\d+\S*: ")
_VARIABLE = re.compile(r"\b[LG]\['(\w+)'\]")
#: These reasons hold a tensor's shape or type, or one of torch's modes. Others may hold a value.
_HOLDS_NO_VALUE = re.compile(r"tensor '.*' \w+ mismatch.*|GLOBAL_STATE changed.*")
_VALUE = re.compile(r"""(?<= == ).*|(?<=, ).*(?=\))|["'].*["']|(?<![\w\[])\d[\w.]*""")


class DynamoWatch:
    def __init__(self) -> None:
        self._seen_until = time.time()

    def take(self) -> list[Recompile]:
        utilities = sys.modules.get("torch._dynamo.utils")
        records: list[Any] = getattr(utilities, "get_compilation_metrics", list)()
        new = [each for each in records if (getattr(each, "start_time", 0) or 0) > self._seen_until]
        self._seen_until = max([self._seen_until, *(each.start_time for each in new)])
        # An id is the function's number, and then how often it had been compiled before.
        return [_describe(each) for each in new if re.search(r"/[1-9]\d*$", str(each.compile_id))]

    def stop(self) -> None:
        pass


def _describe(record: Any) -> Recompile:
    seconds = record.entire_frame_compile_time_s or (getattr(record, "duration_us", 0) or 0) / 1e6
    times = int(record.start_time * 1e9), int(seconds * 1e9)
    if record.co_name is None:  # The backward pass is compiled later, when it first runs.
        return Recompile(*times)
    reason = _without_values(
        getattr(record, "recompile_reason", None) or _last_failed_guard(record)
    )
    if record.co_filename.startswith(_TORCH_FOLDER):  # torch wraps its own layers in a function.
        return Recompile(*times, "a module", reason=reason)
    return Recompile(*times, record.co_name, record.co_filename, record.co_firstlineno, reason)


def _last_failed_guard(record: Any) -> str:
    """Older releases keep the reasons apart from the records."""
    for code, reasons in getattr(sys.modules["torch._dynamo.utils"], "guard_failures", {}).items():
        if (code.co_filename, code.co_firstlineno) == (record.co_filename, record.co_firstlineno):
            return str(reasons[-1]) if reasons else ""
    return ""


def _without_values(reason: str) -> str | None:
    guard = reason.strip().partition("\n")[0].partition("  #")[0].strip()
    guard = _VARIABLE.sub(r"\1", _NUMBER_OF_ENTRY.sub("", guard))
    if not guard or _HOLDS_NO_VALUE.fullmatch(guard):
        return guard or None
    return f"the guard {_VALUE.sub('...', guard)} failed"
