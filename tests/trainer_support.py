"""Shows which tag a piece of a trainer's work falls under, with no timing.

The work calls `probe(name)`, which leaves an empty range wherever it runs.
"""

import importlib
from collections import Counter, defaultdict

import pytest

import xprof_tags
from support import REQUIRED

TAGS = ("data", "forward", "backward", "optimizer", "iteration", "evaluate", "checkpoint")


def need(module):
    """Imports one of the trainers that the torch environment has."""
    return importlib.import_module(module) if "torch" in REQUIRED else pytest.importorskip(module)


def probe(name):
    with xprof_tags.range(f"?{name}"):
        pass


def places(records):
    """For each probe, the tags that it was ever under. No tag is `""`."""
    found = defaultdict(set)
    for record in records:
        if record.name.startswith("?"):
            found[record.name[1:]].add("/".join(record.path[:-1]))
    return dict(found)


def tags(records):
    """How often each of the integrations' tags was opened. None may be inside another."""
    found = [record for record in records if record.name in TAGS]
    assert all(len(record.path) == 1 for record in found), found
    return Counter(record.name for record in found)


def steps_of(records, *names):
    """The steps that some tags or probes were in. Outside the steps is None."""
    return {record.step for record in records if record.name.lstrip("?") in names}


def probing_hooks(base, names):
    """An instance of a callback class, each of whose hooks is the probe `callback`."""
    hooks = dict.fromkeys(names, lambda self, *args, **kwargs: probe("callback"))
    return type("Probing", (base,), hooks)()


def in_both_orders(test):
    """Gives the test `order`, a function that returns a list as it is or reversed."""
    orders = [list, lambda callbacks: callbacks[::-1]]
    return pytest.mark.parametrize("order", orders, ids=["ours first", "ours last"])(test)


def wrapped_methods(*objects):
    return [
        name
        for each in objects
        for name, value in vars(each).items()
        if type(value).__module__.startswith("xprof_tags._base.disguises")
    ]
