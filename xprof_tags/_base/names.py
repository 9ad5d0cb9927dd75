"""Range names: what users may pass, and the names that the library keeps for itself."""

from __future__ import annotations

#: The NVTX domain, and the trace category, of the library's own events below.
DOMAIN = "xprof_tags"
#: The format of a built-in trace that has all its steps, and of one that has been thinned. That is
#: the newest which this release reads.
FORMAT, THINNED_FORMAT = 1, 2
#: Of a very large run, a report reads so many ranks in full, and the totals of the others.
FULL_RANKS = 16
#: Ends the name of a trace's thinned copy until it is complete.
UNFINISHED_SUFFIX = ".part"
WINDOW = "window"
#: Around the window, under `run`: the range that starts and stops nsys.
CAPTURE = "capture"
STEP = "step"
MACHINE = "xprof_tags machine"  # says how fast and how busy the machine was
MEASUREMENT = "xprof_tags measurement"  # adds values to a range that has ended
STEP_MEASUREMENT = "xprof_tags step measurement"  # the same, for a step
NOTES = "xprof_tags notes"  # says how the window was timed, and what memory was read
WAIT = "xprof_tags wait"  # says when and for how long a step waited for the device
ERROR = "xprof_tags error"  # names the exception that ended the run
LINE = "xprof_tags line"  # describes a line of code
SAMPLES = "xprof_tags samples"  # says which lines were running at some instants
GC, RECOMPILE = "garbage collection", "recompile"  # ranges in which the job paused
HANG = "xprof_tags hang"  # says where a process stood when its steps had stopped
TOTALS = "xprof_tags totals"  # sums up the window so far
BLOCK = "xprof_tags block"  # ends a stretch of the trace that is kept or dropped as a whole
THINNED = "xprof_tags thinned"  # says that blocks were dropped, and which are the sample
OTHER_TAGS = "(other tags)"  # in the totals, stands for the tags beyond their limit
#: A pattern for the words that make the number after them a counter, as in `Batch 7`.
COUNTER_WORDS = "batch|step|iter|iteration|epoch|sample|request|frame"
WORKER = "worker"  # marks a worker process
EMPTY_FETCH = "empty fetch"  # marks a step whose fetch found the iterable exhausted
#: Marks that say what automatic tagging learned of a step only after it had begun.
LOOP_ENDS = "loop ends"  # the step's loop was left before the step ended
LATE_START = "late start"  # its value says how many nanoseconds ago the step truly began
JOINS = "joins"  # its value says how many of the steps before it are parts of it
STEP_MARKS = (EMPTY_FETCH, LOOP_ENDS, LATE_START, JOINS)


class Tag:
    """The cleaned name and the colour of a range or a mark. All its uses share one Tag."""

    __slots__ = ("color", "name")

    def __init__(self, name: str, color: int | None) -> None:
        self.name = name
        self.color = color  # 0xRRGGBB

    def label(self, step: int | None) -> str:
        """The name that tools show: `forward`, or `Iter-12-forward` for a `profile_tag`."""
        return self.name if step is None else f"Iter-{step}-{self.name}"


def text(name: object) -> str:
    """Convert any object to a string that every NVTX hook accepts unchanged."""
    if type(name) is str and name.isascii() and "\0" not in name:
        return name
    if isinstance(name, bytes):
        name = name.decode(errors="backslashreplace")
    try:
        raw = name if isinstance(name, str) else str(name)
    except Exception:
        raw = f"<{type(name).__name__}>"
    # The hooks raise for a lone surrogate, and cut the name short at a NUL.
    return str.encode(raw, errors="backslashreplace").decode().replace("\0", "\\x00")


def split_step(name: str) -> tuple[int | None, str]:
    """Split `Iter-12-forward` into `(12, "forward")`. Any other name gives `(None, name)`."""
    if name.startswith("Iter-"):
        dash = name.find("-", 6)
        digits = name[5:dash].removeprefix("-")
        if dash > 0 and digits.isascii() and digits.isdigit() and len(digits) < 19:
            return int(name[5:dash]), name[dash + 1 :]
    return None, name


def without_numbers(name: str) -> str:
    """`Batch 7` gives `Batch N`."""
    import re  # It would slow `import xprof_tags`.

    return re.sub(r"\d+(\.\d+)?", "N", name)
