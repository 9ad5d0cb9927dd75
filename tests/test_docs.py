"""The docs' commands run and print what the docs show, and the docs' links lead somewhere.

A comment on the line before a code block says how it is tested. CONTRIBUTING.md lists them.
"""

import ast
import os
import re
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest

from support import TESTS, counts, run
from xprof_tags import analysis

ROOT = TESTS.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
BLOCK = re.compile(r"^(?:<!-- ([\w ]+?)(?:: (.*))? -->\n)?```(\w+)\n((?:.*\n)*?)```$", re.M)
#: Ends a block's background job, even if a later command of the block fails.
CLEAN_UP = "trap '[ -z \"$!\" ] || kill $! 2>/dev/null || true' EXIT\n"


class Block(NamedTuple):
    directive: str
    argument: str
    language: str
    code: str

    @property
    def is_run(self):
        return self.language in ("sh", "python") and self.directive in ("", "needs", "fails")

    @property
    def need(self):
        return self.argument if self.directive == "needs" else ""


def blocks(page):
    return [Block(*found) for found in BLOCK.findall(page.read_text("utf-8"))]


def name_of(page):
    return page.relative_to(ROOT).with_suffix("").as_posix().removeprefix("docs/")


def one_line(text):
    return " ".join(text.split())


def cases():
    for page in PAGES:
        for need in sorted({block.need for block in blocks(page) if block.is_run}):
            marks = [getattr(pytest.mark, need)] if need not in ("", "traces") else []
            yield pytest.param(page, need, marks=marks, id=f"{name_of(page)} {need}".strip())


def output_of(block):
    shell = ["sh", "-ec", CLEAN_UP + block.code]
    command = shell if block.language == "sh" else [sys.executable, "-c", block.code]
    # Threads that spin for each other would make an example many times slower on a busy machine.
    done = run(*command, code=None, PATH=PATH, OMP_NUM_THREADS=1)
    output = done.stdout + done.stderr
    # A busy machine may leave `diff` undecided, which is exit code 2.
    assert done.returncode in ((1, 2) if block.directive == "fails" else (0,)), output
    assert "Traceback" not in output, output
    assert "usage:" not in output, output
    return output


@pytest.mark.parametrize(("page", "need"), list(cases()))
def test_commands(page, need, request):
    Path("examples").symlink_to(ROOT / "examples")
    if need == "traces":
        trace = request.getfixturevalue("real_traces") / "kineto_ddp_train.json.gz"
        Path("nccl_data.json.gz").symlink_to(trace)
    output = None
    for block in blocks(page):
        if block.directive == "file":
            Path(block.argument).write_text(block.code)
        elif block.directive == "shows" and output is not None:
            for phrase in block.argument.split(" | "):
                assert phrase in one_line(output), output
        else:
            output = output_of(block) if block.is_run and block.need == need else None


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_blocks(page):
    found = blocks(page)
    assert 2 * len(found) == len(re.findall(r"^ *```", page.read_text("utf-8"), re.M))
    for index, (directive, argument, language, code) in enumerate(found):
        assert directive in ("", "needs", "fails", "file", "from", "shows", "not run")
        if directive == "from":
            source = (ROOT / argument).read_text("utf-8")
            assert code in source or textwrap.indent(code, "    ") in source
        elif directive == "shows":
            assert found[index - 1].is_run
            assert all(phrase in one_line(code) for phrase in argument.split(" | "))
        elif directive == "not run":
            assert argument, "say why"
        if language == "python":
            ast.parse(code)
        if language == "text" and page.parent.name == "guide":
            assert not re.search(r"^(xprof-tags|python) ", code, re.M), "a command belongs in `sh`"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links(page):
    """The anchors here are a repository browser's. `mkdocs build --strict` checks the manual's."""
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]


def test_the_source_names_pages_that_exist():
    for folder in ("xprof_tags", "backends", "benchmarks", "examples"):
        for file in (ROOT / folder).rglob("*.py"):
            for page in re.findall(r"docs/[\w/-]+\.md", file.read_text("utf-8")):
                assert (ROOT / page).exists(), file


def test_each_feature_names_tests_that_exist():
    page = (ROOT / "docs/reference/frameworks.md").read_text("utf-8")
    files = re.findall(r"`([\w/]+/test_\w+\.py)`", page)
    assert files
    assert [file for file in files if not (TESTS / file).exists()] == []


def example(name, *options, **env):
    command = [sys.executable, "-m", "xprof_tags", "run", "--tool", "builtin", *options]
    return run(*command, "--", sys.executable, ROOT / "examples" / name, **env).stdout


def test_the_training_examples_learn_and_share_a_tree(kit, backend):
    out = example("loop.py", "--steps", "10:30", XPROF_TAGS_BACKEND=backend, XPROF_TAGS_SYNC=1)
    first, second = map(float, re.findall(r"loss (\S+)", out))
    assert second < first
    phases = ["data", "forward", "backward", "optimizer"]
    assert counts(analysis.load("xprof_out")) == dict.fromkeys(phases, 20)


@pytest.mark.torch
def test_the_tensor_example_gives_both_tables():
    out = run(sys.executable, ROOT / "examples/tensor_overhead.py").stdout
    assert out.count("\nTensor ") == out.count("\n__torch_function__ ") == 2
