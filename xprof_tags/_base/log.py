"""The library's messages, which go to the `xprof_tags` logger.

`warnings.warn` isn't used, because under `-W error` it would raise inside a training loop.
`logging` is imported at the first message, since a profiler that is off has none.
"""

from __future__ import annotations

from xprof_tags._base import names

_warned_topics: dict[str, object] = {}


def info(message: str) -> None:
    import logging

    logging.getLogger("xprof_tags").info("%s", message)


def warn_once(topic: str, message: str) -> None:
    """Log a warning, unless this process has logged one on `topic` before.

    Topics are kept for good, so they must not contain users' text.
    """
    ticket = object()
    if _warned_topics.setdefault(topic, ticket) is ticket:  # One thread wins, with no lock.
        import logging

        logging.getLogger("xprof_tags").warning("xprof_tags: %s", message)


def cause(error: BaseException) -> str:
    """An exception in one line. The frameworks' messages often carry a C++ stack trace."""
    lines = [line.strip() for line in names.text(error).splitlines() if any(map(str.isalpha, line))]
    if lines and "Traceback (most recent call last)" in lines[0]:
        lines = [line for line in lines if "Error: " in line] or lines[-1:]
    prefix = f"{type(error).__name__}: "
    first_line = lines[0] if lines else ""
    return (prefix + first_line.removeprefix(prefix)[:160]).rstrip(" .:")
