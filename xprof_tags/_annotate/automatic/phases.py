"""Opens the range of a phase, unless the script tags that phase itself."""

from __future__ import annotations

import re
from functools import lru_cache

from xprof_tags._annotate.automatic.step_finder import BACKWARD, DATA, EVALUATE, FORWARD, OPTIMIZER
from xprof_tags._annotate.sources import RangeSource
from xprof_tags._base import names
from xprof_tags._base.names import Tag
from xprof_tags._base.stack import OWNER, TAG, HookOwner, thread
from xprof_tags._runtime import closing
from xprof_tags._runtime.windows import WINDOWS

TO_DEVICE = "to_device"
#: Nothing is added inside a range that has one of these names.
_PHASE_NAMES = {DATA, FORWARD, BACKWARD, OPTIMIZER, EVALUATE, "checkpoint", "todevice"}
#: The usual names of a range that holds several phases.
_CONTAINER_NAME = re.compile(r"(train|training)?(iter|iteration|step|batch|epoch|loop)?")
_MOST_NAMES = 4096


class Phase(HookOwner):
    """The owner of an automatic range."""


class Phases:
    def __init__(self, router: RangeSource) -> None:
        self._router = router
        #: For each of the script's ranges, the one phase that was seen in it, or None for several.
        self._phase_in: dict[str, str | None] = {}

    def open(self, owner: Phase, name: str, *, script_reports_steps: bool) -> bool:
        """Returns whether a range was opened."""
        if (session := self._router.ensure_session()) is None:
            return False
        around = _script_ranges() if thread.stack else []
        if not _PHASE_NAMES.isdisjoint(around):
            return False
        if script_reports_steps:
            self._note_phase_in(around, name)
            is_between_steps = WINDOWS.current is None or WINDOWS.current.step is None
            if is_between_steps and name != EVALUATE:
                return False
            if not all(map(self._holds_several_phases, around)):
                return False
        if session.is_repeat is None:
            session.set_repeat_check(_is_repeat)
        self._router.range(name, None).push(owner)
        return True

    def note_new_step(self) -> None:
        """A range that is open as a step begins is around whole steps."""
        if len(self._phase_in) < _MOST_NAMES:
            self._phase_in.update(dict.fromkeys(_script_ranges()))

    def _note_phase_in(self, script_ranges: list[str], phase: str) -> None:
        if phase not in (EVALUATE, TO_DEVICE) and len(self._phase_in) < _MOST_NAMES:
            for each in script_ranges:
                if self._phase_in.setdefault(each, phase) != phase:
                    self._phase_in[each] = None

    def _holds_several_phases(self, script_range: str) -> bool:
        """Until a second phase shows up in a range, it is the script's name for the first."""
        is_known = self._phase_in.get(script_range, "") is None
        return is_known or bool(script_range and _CONTAINER_NAME.fullmatch(script_range))


def _script_ranges() -> list[str]:
    entries = (entry for entry in thread.stack if not isinstance(entry[OWNER], Phase))
    return [_plain_name(entry[TAG].name) for entry in entries if entry[TAG] is not None]


@lru_cache(maxsize=_MOST_NAMES)
def _plain_name(name: str) -> str:
    """The letters of a name in lower case, so that `Batch 6` and `Batch 7` are the same."""
    return "".join(filter(str.isalpha, names.split_step(name)[1])).lower()


def _is_repeat(tag: Tag) -> bool:
    """Whether a range that is about to begin has the name of the automatic one just around it."""
    entries = thread.stack
    if not entries or not isinstance(entries[-1][OWNER], Phase) or entries[-1][TAG] is None:
        return False
    owner, automatic = entries[-1][OWNER], entries[-1][TAG].name
    name = names.split_step(tag.name)[1].lower()
    if (automatic, name) == (FORWARD, BACKWARD):  # A model's hook opens it as the call ends.
        closing.close_if_open(owner)
    return bool(name == automatic)
