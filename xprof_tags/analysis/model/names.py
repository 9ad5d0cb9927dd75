"""The table of the names of ranges, operators and kernels."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from xprof_tags._base import names
from xprof_tags.analysis.model.events import NONE, Ints

_TORCH_CALL_IDS = re.compile(r", (?:seq|op_id) = -?\d+")
_MXNET_OPERATOR_ATTRIBUTES = re.compile(r"\{name=[^{}]*\}")
#: A line break and the `Iter-N-` after it, if there is one that `names.split_step` would find.
_LINE_START = re.compile(r"\n(?:Iter-(-?[0-9]{1,18})-)?")
_MAX_CACHED_TAGS = 50_000


class Names(list[str]):
    """A string table, in which each distinct name has one index."""

    def __init__(self) -> None:
        super().__init__()
        self._indexes: dict[str, int] = {}
        self._tag_cache: dict[str, tuple[int, int]] = {}

    def add(self, name: str) -> int:
        """Return the name's index, and add the name if it is new."""
        index = self._indexes.get(name)
        if index is None:
            index = self._indexes[name] = len(self)
            self.append(names.text(name))
        return index

    def add_tag(self, raw_name: str) -> tuple[int, int]:
        """Add a range's name without the parts that change from call to call.

        Returns the name's index and the step number in its `Iter-N-` prefix, or NONE.
        """
        tag = self._tag_cache.get(raw_name)
        if tag is None:
            step, name = names.split_step(raw_name)
            if " = " in name:
                name = _TORCH_CALL_IDS.sub("", name)
            if name.startswith("[") and name.endswith("]"):  # MXNet's engine names ranges so.
                name = _MXNET_OPERATOR_ATTRIBUTES.sub("", name)
            if len(self._tag_cache) > _MAX_CACHED_TAGS:
                self._tag_cache.clear()
            tag = self._tag_cache[raw_name] = (self.add(name), NONE if step is None else step)
        return tag

    def add_tags(self, raw_names: list[str]) -> tuple[Ints, Ints]:
        """Do what `add_tag` does for many names, and return the indexes and the step numbers."""
        text = "\n" + "\n".join(raw_names)
        if "\nIter-" not in text or text.count("\n") != len(raw_names):
            tags = _map_distinct(self.add_tag, raw_names).reshape(-1, 2)
            return tags[:, 0], tags[:, 1]
        # `profile_tag` makes new names in each step. Splitting them all at once is much faster.
        parts = _LINE_START.split(text)
        numbers, plain_names = parts[1::2], parts[2::2]
        index = _map_distinct(lambda name: self.add_tag(f"Iter-0-{name}")[0], plain_names)
        return index, _map_distinct(lambda number: int(number or NONE), numbers)


def _map_distinct(convert: Callable[[str], Any], texts: list[str]) -> Ints:
    """Convert each text, with one call for each distinct one, in order of appearance."""
    position_of: dict[str, int] = defaultdict(itertools.count().__next__)
    position = np.fromiter(map(position_of.__getitem__, texts), np.int64, len(texts))
    converted: Ints = np.array(list(map(convert, position_of)), np.int64)[position]
    return converted
