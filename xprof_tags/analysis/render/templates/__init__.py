"""The templates of the report's page and the diff's, and what fills them safely."""

from __future__ import annotations

import base64
import hashlib
import os
import re
import time
from functools import cache
from importlib import resources

import jinja2
from markupsafe import Markup, escape

from xprof_tags import __version__
from xprof_tags.analysis.model import text

#: How a finding quotes a line's source.
_QUOTED_CODE = re.compile(r"(?<=, )`([^`]+)`")


def fill(name: str, **values: object) -> str:
    """Fill a template. Every string is escaped, since names and code come from the user."""
    return _environment().get_template(f"{name}.html.jinja").render(**values)


def page(title: str, content: str) -> str:
    """Make a whole page of a filled template. Its policy lets no script run but its own."""
    digest = base64.b64encode(hashlib.sha256(_resource("sort.js").encode()).digest()).decode()
    return fill("page", title=title, content=Markup(content), script_digest=digest)


def _resource(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


def _date(ns: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(ns // 10**9))


def _with_code(sentence: str) -> Markup:
    escaped = str(escape(text.visible(sentence)))
    return Markup(_QUOTED_CODE.sub(r"<code>\1</code>", escaped))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_resource),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: text.visible(value) if type(value) is str else value,
    )
    environment.filters.update(
        amount=text.amount,
        basename=os.path.basename,
        date=_date,
        duration=text.duration,
        percent=text.percent,
        pluralize=text.pluralize,
        with_code=_with_code,
    )
    environment.globals.update(
        style=Markup(_resource("page.css")),
        script=Markup(_resource("sort.js")),
        version=__version__,
    )
    return environment
