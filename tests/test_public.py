"""What programs and stored files rely on. Add to the pinned list; never change or drop a line."""

import argparse
import ast
import json
from pathlib import Path

from support import TESTS, counts, rows
from traces import kineto
from xprof_tags import _config, analysis, cli

ROOT = TESTS.parent
FIXTURES = TESTS / "fixtures"
#: Each public module, and the files that define its names.
MODULES = {
    "xprof_tags": ["__init__", "_profiler", "backend", "_layers"],
    **{name: [name] for name in ("colors", "testing", "bench")},
    "analysis": ["analysis/__init__"],
    **{
        f"{file.parent.name}.{file.stem}": [f"{file.parent.name}/{file.stem}"]
        for folder in ("compat", "integrations")
        for file in sorted((ROOT / "xprof_tags" / folder).glob("[!_]*.py"))
    },
}
INTERNAL = {"Tagger", "T", "current"}


def definitions(body, prefix):
    """From the source, since the integrations can't be imported without their libraries."""
    for node in body:
        name = getattr(node, "name", None)
        if isinstance(node, ast.Assign | ast.AnnAssign):
            name = ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
            if name == "__all__":
                yield from (prefix + each for each in ast.literal_eval(node.value))
        if name is None or name in INTERNAL or (name[0] == "_" and name != "__init__"):
            continue
        if isinstance(node, ast.FunctionDef) and "router" in ast.unparse(node.args):
            continue  # Users get such objects, and never make them.
        if isinstance(node, ast.FunctionDef):
            for argument in ast.walk(node.args):
                argument.annotation = None
            yield f"{prefix}{name}({ast.unparse(node.args)})"
        else:
            yield prefix + name
            yield from definitions(getattr(node, "body", ()), f"{prefix}{name}.")


def keys(value, prefix):
    for item in value if isinstance(value, list) else [value]:
        for key, inner in item.items() if isinstance(item, dict) else ():
            yield f"{prefix}.{key}"
            yield from keys(inner, f"{prefix}.{key}")


def surface():
    for module, files in MODULES.items():
        for file in files:
            tree = ast.parse((ROOT / "xprof_tags" / f"{file}.py").read_text())
            yield from definitions(tree.body, f"{module}: ")
    yield from (f"setting: {key} {variable}" for key, (variable, _) in _config.FIELDS.items())
    (commands,) = (a for a in cli.parser()._actions if isinstance(a, argparse._SubParsersAction))
    for name, command in commands.choices.items():
        for action in command._actions:
            for flag in action.option_strings:
                yield from (f"cli: {name} {flag} {each}".strip() for each in action.choices or [""])
    yield from keys(analysis.load(kineto("k.json", 6, 2)), "json: report")
    cli.main(["diff", "k.json", "k.json", "-o", "diff.json"])
    yield from keys(json.loads(Path("diff.json").read_text()), "json: diff")


def test_names_signatures_settings_flags_and_keys():
    assert sorted(set(surface())) == (FIXTURES / "public.txt").read_text().splitlines()


def test_a_trace_of_format_1():
    report = analysis.load(FIXTURES / "format-1.trace.json")
    assert counts(report) == dict.fromkeys(["data", "copy", "forward", 'forward/loss "é"'], 2)
    assert (report["steps"]["count"], report["ranks"][0]["host"]) == (2, "node1")
    assert rows(report)["forward"]["total_ns"] == 2189257 + 2163659
    assert report["warnings"] == []
