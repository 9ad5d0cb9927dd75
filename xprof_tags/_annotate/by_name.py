"""Tags the functions that `xprof-tags run --tag` names, as soon as they exist."""

from __future__ import annotations

import inspect
import os
import sys
from types import FunctionType

from xprof_tags._annotate import functions
from xprof_tags._annotate.functions import Label
from xprof_tags._annotate.sources import RangeSource
from xprof_tags._base import disguises, log, run_journal
from xprof_tags._base.import_hook import AfterImport

#: The dotted names that have not been found yet, and their positions in the variable.
_waiting: dict[str, int] = {}


def start_if_environment_asks(router: RangeSource) -> None:
    names = os.environ.get(run_journal.TAGS_VARIABLE, "").split()
    _waiting.update((name, position) for position, name in enumerate(names))
    if names:
        # Tagging a function as its module is imported also reaches `from module import function`.
        modules = {module for name in names for module in _prefixes(name)}
        AfterImport(modules, lambda module: tag_waiting(router)).install()
        tag_waiting(router)


def tag_waiting(router: RangeSource) -> None:
    """The script itself is never imported, so this is also called as each step begins."""
    for name in list(_waiting):
        try:
            if found := _find(name):
                position = _waiting.pop(name)
                _tag(*found, router)
                run_journal.note(run_journal.TAGGED, position)
        except Exception as error:
            _waiting.pop(name, None)
            log.warn_once(f"tag {name}", f"--tag {name} can't be tagged ({log.cause(error)}).")


def _prefixes(name: str) -> list[str]:
    """The modules that a dotted name may be in, longest first."""
    return [name.rsplit(".", count)[0] for count in range(1, name.count(".") + 1)]


def _find(name: str) -> tuple[object, list[str]] | None:
    """Return the module or class that has the function, and its path within the module."""
    module = next((each for each in _prefixes(name) if each in sys.modules), None)
    if module is None:
        return None
    path = name[len(module) + 1 :].split(".")
    owner: object = sys.modules[module]
    for part in path[:-1]:
        owner = _look_up(owner, part)
    return None if _look_up(owner, path[-1]) is None else (owner, path)


def _look_up(owner: object, name: str) -> object:
    """Unlike `getattr`, this doesn't make a lazy module import its parts."""
    return inspect.getattr_static(owner, name, None)


def _tag(owner: object, path: list[str], router: RangeSource) -> None:
    name, label = path[-1], Label(router, ".".join(path), None)
    original = getattr(owner, name)
    if isinstance(original, type) or not callable(original):
        raise TypeError("it isn't a function or a method")
    if isinstance(owner, type):
        wrapper = functions.wrap_on_class(owner, name, label)
        if type(wrapper) is FunctionType:
            wrapper = disguises.as_function(wrapper, original)
        setattr(owner, name, wrapper)
        return
    wrapper = disguises.as_function(functions.wrap(original, label), original)
    # The script may have imported the function before it imported a framework, and so this library.
    for namespace in (vars(owner), vars(sys.modules["__main__"])):
        namespace.update({key: wrapper for key, value in namespace.items() if value is original})
