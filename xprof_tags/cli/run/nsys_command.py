"""Builds the `nsys profile` command from our defaults and the user's flags."""

from __future__ import annotations

import os
from dataclasses import dataclass

from xprof_tags._base import names, run_journal

#: nsys 2022.4 needs another program to convert its captures, so `run` can't read them, and the
#: window has not been tried as its trigger. No release of 2023 has been tried at all.
_FIRST_WITH_TRIGGER = (2024, 1)
_WINDOW, _ALL_RANKS_WINDOWS = f"{names.WINDOW}@{names.DOMAIN}", f"{names.CAPTURE}@{names.DOMAIN}"
#: The short spellings of the flags that have a default here.
_LONG_NAMES = {"-t": "--trace", "-s": "--sample", "-c": "--capture-range", "-p": "--nvtx-capture"}


@dataclass(frozen=True)
class NsysCommand:
    #: Everything before the program that nsys starts.
    arguments: list[str]
    #: The value of each flag, ours or the user's, by its long name.
    flags: dict[str, str]
    version: tuple[int, int]
    #: The words of the command line that `run` didn't know.
    user_flags: list[str]

    @property
    def too_old(self) -> bool:
        return self.version < _FIRST_WITH_TRIGGER

    @property
    def traces_nvtx(self) -> bool:
        """An NVTX capture range turns this on, whatever --trace lists."""
        listed = self.flags["--trace"].lower().split(",")
        return "nvtx" in (*listed, self.flags.get("--capture-range"))

    @property
    def waits_for_window(self) -> bool:
        """Whether the capture starts when the window opens."""
        trigger = self.flags.get("--capture-range"), self.flags.get("--nvtx-capture")
        return trigger in (("nvtx", _WINDOW), ("nvtx", _ALL_RANKS_WINDOWS))

    @property
    def stops_after_window(self) -> bool:
        """Whether the capture ends after the first window."""
        return self.waits_for_window and self.flags["--capture-range-end"].startswith("stop")

    @property
    def job_environment(self) -> dict[str, str]:
        """What the library needs to know of this nsys."""
        if self.flags.get("--capture-range", "none") not in ("none", "nvtx"):
            return {}
        stops = self.flags.get("--nvtx-capture") == _ALL_RANKS_WINDOWS
        value = run_journal.NSYS_STOPS if stops else run_journal.NSYS_GOES_ON
        return {run_journal.NSYS_VARIABLE: value}

    @property
    def must_start_job(self) -> bool:
        """Whether a flag applies only to the processes that descend from nsys."""
        scopes = {self.flags["--sample"], self.flags["--cpuctxsw"]}
        return bool(scopes - {"none", "system-wide"}) or "--run-as" in self.flags


def make_nsys_command(
    program: str,
    version: tuple[int, int],
    folder: str,
    *,
    window_only: bool,
    until_exit: bool,
    user_flags: list[str],
) -> NsysCommand:
    too_old = version < _FIRST_WITH_TRIGGER
    window_only = window_only and not too_old
    given = _parse(user_flags)
    defaults = {"--trace": "cuda,nvtx", "--sample": "none", "--cpuctxsw": "none"}
    trigger = given.get("--capture-range", "nvtx" if window_only else "none")
    if trigger != "none":  # nsys rejects the next three flags when there is no capture range.
        defaults["--capture-range"] = trigger
        # nsys's own default, stop-shutdown, ends the whole session.
        defaults["--capture-range-end"] = "none" if until_exit else "stop"
        if trigger == "nvtx":
            stops = (defaults | given)["--capture-range-end"].startswith("stop")
            defaults["--nvtx-capture"] = _ALL_RANKS_WINDOWS if stops else _WINDOW
    # nsys expands patterns such as %p in the path. For the export it does so twice, which defeats
    # the escaping. The report can do without that file: it has nsys export the capture.
    if not too_old and "%" not in folder:
        defaults["--export"] = "sqlite"
    defaults["--output"] = os.path.join(folder, "capture").replace("%", "%%")
    ours = [f"{name}={value}" for name, value in defaults.items() if name not in given]
    return NsysCommand(
        [program, "profile", *ours, *user_flags], defaults | given, version, user_flags
    )


def _parse(words: list[str]) -> dict[str, str]:
    """Each flag's value, given as `--name=value`, `--name value`, `-n value` or `-nvalue`."""
    flags = {}
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if word.startswith("--"):
            name, _, value = word.partition("=")
        elif word.startswith("-"):
            name, value = _LONG_NAMES.get(word[:2], word[:2]), word[2:].removeprefix("=")
        else:
            continue
        flags[name] = value or following
    return flags
