"""Prints what a module offers to users, as lines of `fixtures/public.txt`. Usage: MODULE"""

import importlib
import inspect
import re
import sys
from types import MethodType
from typing import Protocol

#: The special methods that users rely on, through `with` or a call.
PROTOCOLS = {"__enter__", "__exit__", "__call__"}


def public_names(module):
    """`__all__`, or else the module's constants and what it defines itself."""
    if hasattr(module, "__all__"):
        return module.__all__
    return [
        name
        for name, value in vars(module).items()
        if name[0] != "_" and (name.isupper() or inspect.getmodule(value) is module)
    ]


def describe_call(name, function):
    """A call's parameters and defaults, without the annotations."""
    positional = []
    for parameter in inspect.signature(function).parameters.values():
        parameter = parameter.replace(annotation=parameter.empty)
        if parameter.kind is parameter.KEYWORD_ONLY:
            yield f"{name}(..., {parameter})"
        else:
            positional.append(parameter)
    call = f"{name}{inspect.Signature(positional)}"
    yield re.sub(r"color=(\d+)", lambda match: f"color=0x{int(match[1]):06X}", call)


def own_members(cls):
    """A class's attributes, inherited ones included, apart from those of other libraries."""
    bases = [base for base in cls.__mro__ if base.__module__.startswith("xprof_tags")]
    return {name: value for base in reversed(bases) for name, value in vars(base).items()}


def describe_members(cls, prefix=""):
    for name, value in own_members(cls).items():
        if name[0] == "_":
            if name in PROTOCOLS:
                yield prefix + name
        elif inspect.isfunction(value):  # Bound, as users see it: without `self`.
            yield from describe_call(prefix + name, MethodType(value, cls))
        elif isinstance(value, staticmethod | classmethod):
            yield from describe_call(prefix + name, getattr(cls, name))
        else:
            yield prefix + name


def describe(name, value):
    if inspect.isclass(value):
        yield name
        if "__init__" in own_members(value) and Protocol not in value.__bases__:
            yield from describe_call(name, MethodType(value.__init__, value))
        yield from describe_members(value, f"{name}.")
    elif callable(value):
        yield from describe_call(name, value)
    else:
        yield f"{name} = 0x{value:06X}" if isinstance(value, int) else name


def main(section):
    module = importlib.import_module(
        section if section == "xprof_tags" else f"xprof_tags.{section}"
    )
    for name in public_names(module):
        for promise in describe(name, getattr(module, name)):
            print(f"{section}: {promise}")


if __name__ == "__main__":
    main(sys.argv[1])
