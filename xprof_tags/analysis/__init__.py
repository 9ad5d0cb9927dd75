"""Reads traces and says where the time goes. It works on files alone."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from xprof_tags.analysis import readers
from xprof_tags.analysis.model import TraceError
from xprof_tags.analysis.report import build
from xprof_tags.analysis.steps import Selection, parse_span
from xprof_tags.analysis.summary import summarize

__all__ = ["TraceError", "load"]


def load(
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    *,
    steps: str | None = None,
    step_tag: str | None = None,
) -> dict[str, Any]:
    """The data that `xprof-tags report --format json` prints for these files and folders.

    `steps`, such as "10:20", and `step_tag` are that command's `--steps` and `--step-tag`.
    Raises `TraceError` for input that can't be read.
    """
    paths = [paths] if isinstance(paths, str | os.PathLike) else paths
    selection = Selection(None if steps is None else parse_span(steps), step_tag)
    return build(summarize(readers.read([os.fspath(path) for path in paths]), selection))
