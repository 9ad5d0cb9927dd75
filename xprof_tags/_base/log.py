"""What the library says, on the `xprof_tags` logger.

`warnings.warn` is no option: under `-W error` it would raise inside a training loop.
`logging` is imported late because it is a third of the import budget.
"""

from __future__ import annotations

_said: dict[str, object] = {}


def info(message: str) -> None:
    import logging

    logging.getLogger("xprof_tags").info("%s", message)


def warn_once(topic: str, message: str) -> None:
    """Warn the first time that this process meets `topic`, which must not hold users' text."""
    ticket = object()
    if _said.setdefault(topic, ticket) is ticket:
        import logging

        logging.getLogger("xprof_tags").warning("xprof_tags: %s", message)


def cause(error: BaseException) -> str:
    """An exception in one line. The frameworks' messages often carry a C++ stack trace."""
    from xprof_tags._base.names import text

    lines = [line.strip() for line in text(error).splitlines() if any(map(str.isalpha, line))]
    if lines and "Traceback (most recent call last)" in lines[0]:
        lines = [line for line in lines if "Error: " in line] or lines[-1:]
    kind = f"{type(error).__name__}: "
    return (kind + "".join(lines[:1]).removeprefix(kind)[:160]).rstrip(" .:")
