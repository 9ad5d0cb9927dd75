"""What programs and stored files rely on. Add to the pinned list; never change or drop a line.

Each line of `fixtures/public.txt` is `SECTION: PROMISE`. A section is a module, the result of
`annotate_layers()`, `setting`, `cli` or `json`. A keyword-only parameter has a line of its own,
such as `load(..., steps=None)`, so that adding one changes no other line.
`python tests/surface.py MODULE` prints a module's lines.
"""

import argparse
import json
import sys
from collections import defaultdict
from pathlib import Path

import pytest

import traces
import xprof_tags
from support import REQUIRED, TESTS, counts, rows, run
from surface import describe_members
from xprof_tags import analysis, cli, compat, integrations
from xprof_tags._settings import config

FIXTURES = TESTS / "fixtures"
#: The framework and the library that a module needs in order to be imported.
NEEDS = {
    "integrations.gluon": ("mxnet", "mxnet"),
    "integrations.ignite": ("torch", "ignite"),
    "integrations.lightning": ("torch", "lightning"),
    "integrations.paddle": ("paddle", "paddle"),
    "integrations.transformers": ("torch", "transformers"),
}

PINNED = defaultdict(set)
for line in (FIXTURES / "public.txt").read_text().splitlines():
    section, promise = line.split(": ", 1)
    PINNED[section].add(promise)


def check(section, found):
    found = set(found)
    lost, new = sorted(PINNED[section] - found), sorted(found - PINNED[section])
    problems = [f"dropped or changed: {section}: {promise}" for promise in lost]
    problems += [f"not in public.txt: {section}: {promise}" for promise in new]
    if problems:
        pytest.fail("\n".join(problems), pytrace=False)


def public_modules():
    """The pinned modules, and any new one in `compat` or `integrations`."""
    names = set(PINNED) - {"annotate_layers()", "setting", "cli", "json"}
    for package in (compat, integrations):
        folder = Path(package.__file__).parent
        for file in folder.rglob("[!_]*.py"):
            names.add(".".join(file.relative_to(folder.parent).with_suffix("").parts))
        names |= {f"{folder.name}.{file.parent.name}" for file in folder.glob("*/__init__.py")}
    for name in sorted(names):
        yield pytest.param(
            name, marks=getattr(pytest.mark, NEEDS[name][0]) if name in NEEDS else ()
        )


def keys(value, prefix):
    for item in value if isinstance(value, list) else [value]:
        for key, inner in item.items() if isinstance(item, dict) else ():
            yield f"{prefix}.{key}"
            yield from keys(inner, f"{prefix}.{key}")


@pytest.mark.parametrize("name", list(public_modules()))
def test_a_modules_names_and_signatures(name):
    if name in NEEDS and NEEDS[name][0] not in REQUIRED:
        pytest.importorskip(NEEDS[name][1])
    # In a new process, since importing some compat modules changes how later windows open.
    lines = run(sys.executable, TESTS / "surface.py", name).stdout.splitlines()
    check(name, [line.split(": ", 1)[1] for line in lines if line.startswith(f"{name}: ")])


def test_what_annotate_layers_returns(kit):
    check("annotate_layers()", describe_members(type(xprof_tags.annotate_layers(kit.net()))))


def test_settings_and_their_variables():
    variables = [*config.VARIABLES.items(), *config.SHARED_VARIABLES.items()]
    check("setting", [f"{key} {variable}" for key, variable in variables])


def test_commands_and_their_flags():
    (commands,) = (a for a in cli.parser()._actions if isinstance(a, argparse._SubParsersAction))
    flags = [
        f"{name} {flag} {choice}".strip()
        for name, command in commands.choices.items()
        for action in command._actions
        for flag in action.option_strings
        for choice in action.choices or [""]
    ]
    check("cli", flags)


def test_json_keys():
    report = analysis.load(traces.kineto("k.json", 6, 2))
    cli.main(["diff", "k.json", "k.json", "-o", "diff.json"])
    diff = json.loads(Path("diff.json").read_text())
    error = traces.line("error", type="ValueError", message="", step=0, path=[])
    with_memory = analysis.load(traces.memory_loop("m.json", [{"forward": 1}], error))
    place = {"file": "a.py", "line": 1, "function": "f", "source": "g()"}
    samples = [value for ms in range(1, 100) for value in (ms * 1000, 0, 0)]
    sampled = traces.line("line", id=0, **place, caller=place)
    sampled += traces.line("samples", start_ns=0, samples=samples)
    with_lines = analysis.load(traces.write("l.json", traces.span("forward", 0, 100), sampled))
    check("json", [*keys([report, with_memory, with_lines], "report"), *keys(diff, "diff")])


def test_a_trace_of_format_1():
    report = analysis.load(FIXTURES / "format-1.trace.json")
    assert counts(report) == dict.fromkeys(["data", "copy", "forward", 'forward/loss "é"'], 2)
    assert (report["steps"]["count"], report["ranks"][0]["host"]) == (2, "node1")
    assert rows(report)["forward"]["total_ns"] == 2189257 + 2163659
    assert report["warnings"] == []
