"""Chooses the line that a stack counts for: the deepest one that is the user's own."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise

from .stacks import Code, Frame

_USER, _GENERATED, _STANDARD = "<user>", "<generated>", "<standard library>"
_INSTALLED = re.compile(r".*(?:/(?:site|dist)-packages/(?:[^/]+\.egg/)?|\.egg/)(.+)")
#: Code that Python or a compiler has made. A notebook's cell and the prompt are the user's.
_GENERATED_FILE = re.compile(r"<(?!ipython|stdin|python-input)|.*/(torchinductor_|to_static_tmp)")
#: In `xprof-tags demo`, this code stands for the user's.
_DEMO = re.compile(r"demo(/training)?\.py$")
_PUBLIC_METHOD = re.compile(r"[^\W_]\w*\.([^\W_]\w*|__\w+__)")
_PUBLIC_FUNCTION = re.compile(r"[^\W_]\w*")
_UNNAMED_PART = re.compile(r"\.<\w+>")
#: Below this function, a forked process has its parent's frames.
_START_OF_PROCESS = ("multiprocessing/process.py", "_bootstrap")

#: A function's code, and a line in it.
Place = tuple[Code, int]
#: A line, the library's function that it was in, the user's line that it was called from, and
#: whether a framework's loader was making a batch.
Choice = tuple[Place, str | None, Place | None, bool]


class Chooser:
    def __init__(
        self,
        own_folders: list[str],
        frameworks: list[str],
        batch_functions: list[list[str]],
        main_file: str = "",
    ) -> None:
        """`frameworks` are the packages' folders. A batch function is a file and a name."""
        self._main_file, self._working_folder = main_file, os.curdir
        with suppress(OSError):  # It has been deleted.
            self._working_folder = os.getcwd()
        self._own_folders = tuple(own_folders)
        self._framework_folders = frameworks
        self._frameworks = set(map(os.path.basename, frameworks))
        self._batch_functions = set(map(tuple, batch_functions))
        self._origin = lru_cache(4096)(self._find_origin)
        self._role = lru_cache(4096)(self._find_role)

    def choose(self, stack: Sequence[Frame], *, only_loader: bool) -> Choice | None:
        """With `only_loader`, there is a choice only while a batch is being made."""
        roles = [self._role(code) for code, _ in stack]
        depth = roles.index("start") if "start" in roles else len(stack)
        if in_loader := "batch" in roles[:depth]:
            depth = roles.index("batch") + 1 if only_loader else depth
        elif only_loader:
            return None
        own = [index for index in range(depth) if roles[index] == "user"]
        called = self._library_call(stack[: own[0] if own else depth])
        if not own:
            return called and (_place(called), None, None, in_loader)
        place = _place(stack[own[0]])
        callers = (outer for inner, outer in pairwise(own) if not _is_inline(stack[inner][0]))
        caller = next((_place(stack[index]) for index in callers), None)
        return place, called and self.name_of(called[0], with_package=True), caller, in_loader

    def _library_call(self, stack: Sequence[Frame]) -> Frame | None:
        """Choose the frame whose name tells a user most, such as `GaussianBlur.forward`.

        It is in the first package that was called, not counting a framework, which may only pass
        the call on. The deepest method says most there, as its class is the one that works.
        """
        by_package: dict[str, list[Frame]] = {}
        for frame in reversed(stack):
            by_package.setdefault(self._origin(frame[0].file)[0], []).append(frame)
        by_package.pop(_GENERATED, None)
        if not by_package:
            return None
        package = min(by_package, key=lambda name: (name == _STANDARD, name in self._frameworks))
        frames = by_package[package]
        methods = () if package == _STANDARD else _named(frames[::-1], _PUBLIC_METHOD)
        return next(iter(methods), None) or next(_named(frames, _PUBLIC_FUNCTION), frames[0])

    def name_of(self, code: Code, *, with_package: bool = False) -> str:
        name, (package, file) = _UNNAMED_PART.sub("", code.name), self._origin(code.file)
        if not with_package or "." in name:
            return name
        return f"{_package_of(file) if package == _STANDARD else package}.{name}"

    def file_of(self, code: Code) -> str:
        """The path as it is stored. It leaves out the folders that name the user."""
        return self._origin(code.file)[1]

    def _find_role(self, code: Code) -> str | None:
        name, (package, file) = code.name.rpartition(".")[2], self._origin(code.file)
        if (code.file, name) in self._batch_functions:
            return "batch"
        if (file, name) == _START_OF_PROCESS:
            return "start"
        return "user" if package == _USER else None

    def _find_origin(self, path: str) -> tuple[str, str]:
        """Return a file's package, and its path from there."""
        if (demo := _DEMO.search(path)) and path.startswith(self._own_folders):
            return _USER, demo[0]
        if path.startswith(self._own_folders) or (
            _GENERATED_FILE.match(path) and path != self._main_file
        ):
            return _GENERATED, path
        if installed := _INSTALLED.match(path):
            return _package_of(installed[1]), installed[1]
        for folder in self._framework_folders:
            if path.startswith(folder + "/"):
                return os.path.basename(folder), os.path.relpath(path, os.path.dirname(folder))
        if path.startswith(standard := os.path.dirname(os.__file__) + "/"):
            return _STANDARD, path.removeprefix(standard)
        for folder, short in ((self._working_folder, ""), (os.path.expanduser("~"), "~/")):
            if path.startswith(folder + "/"):
                return _USER, short + path[len(folder) + 1 :]
        return _USER, path


def _named(frames: Sequence[Frame], pattern: re.Pattern[str]) -> Iterator[Frame]:
    return (frame for frame in frames if pattern.fullmatch(frame[0].name))


def _place(frame: Frame) -> Place:
    return frame[0], frame[0].line_at(frame[1])


def _is_inline(code: Code) -> bool:
    """A comprehension is a function of its own, but reads as a part of the code around it."""
    return code.name.endswith(("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>"))


def _package_of(file: str) -> str:
    return file.partition("/")[0].removesuffix(".py")
