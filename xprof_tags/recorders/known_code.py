"""Tells the `Chooser` of lines which code is ours, which a framework's, and which makes batches."""

from __future__ import annotations

import os
import sys
from typing import Any

from xprof_tags._settings import registry
from xprof_tags.backend import Backend


def describe_code(chosen: Backend) -> list[Any]:
    """Return the arguments of the sampler's `Chooser`."""

    def folder_of(module: str) -> str:
        return os.path.dirname(getattr(sys.modules.get(module), "__file__", None) or "")

    backends = [chosen, *registry.backends_in_use(with_plugins=False)]
    own = ["xprof_tags", *(type(backend).__module__ for backend in backends)]
    own_folders = [folder_of(name) + os.sep for name in own if name.startswith("xprof_tags")]
    functions = [each for backend in backends for each in backend.batch_functions()]
    return [
        own_folders,
        list(filter(None, map(folder_of, registry.FRAMEWORKS))),
        [(getattr(module, "__file__", ""), name) for module, name in functions],
        "<string>" if sys.argv[:1] == ["-c"] else "",
    ]
