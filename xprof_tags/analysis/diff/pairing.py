"""Decides which ranks and rows of two runs are compared with each other."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from typing import NamedTuple

from xprof_tags.analysis.measure import Pass, Rank, Row
from xprof_tags.analysis.model import Place

#: What `annotate_layers` calls a model by default: its class, with a suffix in the backward pass.
_CLASS_NAME = re.compile(r"_?([A-Z]\w*)(\.backward)?")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z][a-z]*|\d+")
#: A range with such children is a part of the loop, and not a model.
_PHASE_NAMES = frozenset({"data", "forward", "backward", "optimizer"})
#: More unpaired siblings than this are numbered ranges, such as `Request17`, and not models.
_MAX_MODELS = 50


class RankPair(NamedTuple):
    before: Rank | None
    after: Rank | None


class RowPair(NamedTuple):
    before: Row | None
    after: Row | None


def pair_passes(before: list[Pass], after: list[Pass]) -> list[tuple[Pass | None, Pass | None]]:
    """Pair the passes that have the same name, and then those whose phases are most alike."""

    def likeness(at: tuple[int, int]) -> tuple[bool, float]:
        old, new = before[at[0]], after[at[1]]
        ours, theirs = _phase_names(old.ranks), _phase_names(new.ranks)
        return old.name == new.name, len(ours & theirs) / max(len(ours | theirs), 1)

    unpaired, counterparts = dict(enumerate(before)), dict[int, Pass]()
    candidates = itertools.product(range(len(before)), range(len(after)))
    for old, new in sorted(candidates, key=likeness, reverse=True):
        if old in unpaired and new not in counterparts:
            counterparts[new] = unpaired.pop(old)
    paired = [(counterparts.get(index), loop) for index, loop in enumerate(after)]
    return [*paired, *((loop, None) for loop in unpaired.values())]


def _phase_names(ranks: list[Rank]) -> set[str]:
    return {row.name for rank in ranks for row in rank.phases}


def pair_ranks(before: list[Rank], after: list[Rank]) -> list[RankPair]:
    """Pair ranks by number. Single ranks, and processes that state none, go by their tags."""
    if len(before) == len(after) == 1 or not any(rank.has_rank for rank in before + after):
        by_tags = (
            sorted(ranks, key=lambda rank: sorted(_phase_names([rank])))
            for ranks in (before, after)
        )
        return list(itertools.starmap(RankPair, itertools.zip_longest(*by_tags)))
    first, second = (
        {
            (number, index): rank
            for number, alike in itertools.groupby(ranks, lambda rank: rank.number)
            for index, rank in enumerate(alike)
        }
        for ranks in (before, after)
    )
    return [RankPair(first.get(key), second.get(key)) for key in sorted(first | second)]


def pair_rows(ranks: RankPair) -> list[RowPair]:
    """Pair the rows by path, and return them in depth-first order with the workers' last."""
    before, after = _Tree(ranks.before), _Tree(ranks.after)
    frameworks_differ = before.backend != after.backend

    def pair_siblings(old: dict[str, Row], new: dict[str, Row]) -> list[RowPair]:
        old_models = [row for name, row in old.items() if name not in new and _is_class(name)]
        new_models = [row for name, row in new.items() if name not in old and _is_class(name)]
        if max(len(old_models), len(new_models)) > _MAX_MODELS:
            old_models = []
        matches = [
            (first.name, second.name)
            for first in old_models
            for second in new_models
            if _are_one_model(before.model(first), after.model(second), frameworks_differ)
        ]
        old_name_of = {name: name for name in new if name in old} | _unambiguous(matches)
        unpaired = dict(old)
        pairs = [
            RowPair(unpaired.pop(old_name_of[name]) if name in old_name_of else None, row)
            for name, row in new.items()
        ]
        return pairs + [RowPair(row, None) for row in unpaired.values()]

    ordered = []
    for key in sorted(before.roots | after.roots):
        stack = pair_siblings(before.roots[key], after.roots[key])[::-1]
        while stack:
            pair = stack.pop()
            ordered.append(pair)
            stack += pair_siblings(before.children(pair.before), after.children(pair.after))[::-1]
    return ordered


class _Model(NamedTuple):
    """A row that may be the root of a model's layers."""

    name: str
    layers: frozenset[str]


class _Tree:
    """A rank's rows by parent and name."""

    def __init__(self, rank: Rank | None) -> None:
        self.backend = rank.backend if rank else None
        self.roots: dict[tuple[bool, Place], dict[str, Row]] = defaultdict(dict)
        self._children: dict[Row, dict[str, Row]] = defaultdict(dict)
        for row in rank.rows if rank else ():
            if row.parent is None:
                self.roots[row.worker, row.place][row.name] = row
            else:
                self._children[row.parent][row.name] = row

    def children(self, row: Row | None) -> dict[str, Row]:
        return self._children.get(row, {}) if row else {}

    def model(self, row: Row) -> _Model:
        return _Model(row.name, frozenset(self.children(row)))


def _is_class(name: str) -> bool:
    return _CLASS_NAME.fullmatch(name) is not None


def _are_one_model(old: _Model, new: _Model, frameworks_differ: bool) -> bool:
    """Return whether two rows with different class names are the same model."""
    if old.name.endswith(".backward") != new.name.endswith(".backward"):
        return False
    if (old.layers | new.layers) & _PHASE_NAMES:
        return False
    if old.name.removeprefix("Hybrid") == new.name.removeprefix("Hybrid"):
        # A hybridized Gluon model has no ranges for its layers.
        return not (old.layers and new.layers) or not old.layers.isdisjoint(new.layers)
    shared_count = len(old.layers & new.layers)
    if not shared_count or 2 * shared_count < len(old.layers | new.layers):
        return False
    # Within one framework, equal layers prove little: all Sequentials have `0`, `1` and so on.
    old_words, new_words = set(_WORD.findall(old.name)), set(_WORD.findall(new.name))
    return frameworks_differ or old_words <= new_words or new_words <= old_words


def _unambiguous(matches: list[tuple[str, str]]) -> dict[str, str]:
    """Map each new name to its old one, unless either has another match."""
    old_names, new_names = [old for old, _ in matches], [new for _, new in matches]
    return {new: old for old, new in matches if old_names.count(old) == new_names.count(new) == 1}
