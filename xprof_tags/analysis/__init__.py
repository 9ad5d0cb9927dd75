"""Reads traces and says where the time goes. It works on files alone."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from xprof_tags.analysis import readers
from xprof_tags.analysis.model import TraceError
from xprof_tags.analysis.report import build
from xprof_tags.analysis.summary import summarize

__all__ = ["TraceError", "load"]


def load(paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]) -> dict[str, Any]:
    """The data that `xprof-tags report --format json` prints for these files and folders.

    Raises `TraceError` for input that can't be read.
    """
    paths = [paths] if isinstance(paths, str | os.PathLike) else paths
    return build(summarize(readers.read([os.fspath(path) for path in paths])))
