"""Automatic tagging: finds a loop's steps and phases, with no annotations.

This module turns it on and off as the window changes. The others are imported only once it is on:

| module              | job                                                               |
|---------------------|-------------------------------------------------------------------|
| `installation`      | puts wrappers on the functions that each backend names            |
| `training_wrappers` | tell an `observer` of backward passes and updates; trainers too   |
| `wrappers`          | tell the tagger of each other outermost call                      |
| `tagger`            | follows the training thread, and joins the modules below          |
| `records`           | what is known of the loop's loaders, layers and optimizers        |
| `loaders`           | finds the subclasses and wrappers of the frameworks' loaders      |
| `call_sites`        | says where in the program a call is, by way of `control_flow`     |
| `training_loop`     | finds which loop is the training loop, and when a turn begins     |
| `step_finder`       | decides, from the order of the calls, what each is a part of      |
| `steps`             | reports the steps to the window, unless the script does           |
| `phases`            | opens the ranges, unless the script has its own                   |
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from xprof_tags._annotate.sources import RangeSource
from xprof_tags._runtime.window import State, Window
from xprof_tags._runtime.windows import WINDOWS
from xprof_tags._settings import config

if TYPE_CHECKING:
    from xprof_tags._annotate.automatic.installation import Installation

#: None until automatic tagging is first turned on. It is then kept, as wrappers may outlive it.
installation: Installation | None = None


def start_if_environment_asks(router: RangeSource) -> None:
    """Start before there is a profiler. The first step makes one from the environment.

    So a process that never trains, such as a launcher, has no window and writes no file.
    """
    is_asked = os.environ.get(config.VARIABLES["auto_tag"]) and WINDOWS.is_or_would_be_on()
    if is_asked and config.resolve({})[0].auto_tag:
        _get_installation(router).turn_on()


def _get_installation(router: RangeSource) -> Installation:
    global installation
    if installation is None:
        from xprof_tags._annotate.automatic.installation import Installation

        installation = Installation(router)
    return installation


def follow_window(router: RangeSource) -> None:
    with WINDOWS.lock:
        if (window := WINDOWS.current) is None:
            return
        if not (window.settings.auto_tag and window.is_on):
            if installation is not None:
                installation.turn_off()
        elif _may_still_record(window) or _is_restarting(window):
            _get_installation(router).turn_on()
        elif installation is not None:
            installation.turn_off(until_training=window.state is not State.EXCLUDED)


def _may_still_record(window: Window) -> bool:
    """If a new pass or `start()` proves a False wrong, that change turns tagging on again."""
    start, stop = window.settings.start_step, window.settings.stop_step
    if str(start) == "request":
        return True
    if stop is None or window.last_step is None or window.last_step < stop:
        return window.state is not State.EXCLUDED
    return window.state is State.OPEN


def _is_restarting(window: Window) -> bool:
    steps = installation.tagger.steps if installation else None
    return steps is not None and steps.has_followed(window) and steps.is_restarting
