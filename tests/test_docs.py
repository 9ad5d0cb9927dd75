"""The docs' code blocks and the examples run, and the docs' links lead somewhere."""

import ast
import os
import re
import sys
import textwrap
from pathlib import Path

import pytest

from support import TESTS, counts, run
from xprof_tags import analysis

ROOT = TESTS.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def blocks(page):
    found = re.findall(r"^```(\w+)(.*)\n((?:.*\n)*?)```$", page.read_text("utf-8"), re.M)
    return [(language, words.strip(), code) for language, words, code in found]


def cases():
    for page in PAGES:
        for need in sorted({words for _, words, _ in blocks(page)} & {"", "torch", "nsys"}):
            marks = [getattr(pytest.mark, need)] if need else []
            yield pytest.param(page, need, marks=marks, id=f"{page.stem} {need}".strip())


@pytest.mark.parametrize(("page", "need"), list(cases()))
def test_code_blocks(page, need):
    Path("examples").symlink_to(ROOT / "examples")
    if need == "torch":
        pytest.importorskip("ignite")
    for language, words, code in blocks(page):
        if words.startswith("file="):
            Path(words[5:]).write_text(code)
        elif words.startswith("from="):
            assert textwrap.indent(code, "    ") in (ROOT / words[5:]).read_text("utf-8")
        elif words == "before":
            ast.parse(code)
        elif words == need and language == "python":
            run(sys.executable, "-c", code)
        elif words == need and language == "sh" and "-m venv" not in code:  # `.ci/run` has those
            run("sh", "-ec", code, PATH=PATH)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]


def example(name, *options, **env):
    command = [sys.executable, "-m", "xprof_tags", "run", "--tool", "builtin", *options]
    return run(*command, "--", sys.executable, ROOT / "examples" / name, **env).stdout


def test_the_training_examples_learn_and_share_a_tree(kit, backend):
    out = example("loop.py", "--steps", "10:30", XPROF_TAGS_BACKEND=backend, XPROF_TAGS_SYNC=1)
    first, second = map(float, re.findall(r"loss (\S+)", out))
    assert second < first
    phases = ["data", "forward", "backward", "optimizer"]
    assert counts(analysis.load("xprof_out")) == dict.fromkeys(phases, 20)


def test_the_report_finds_the_slow_transform():
    out = example("slow_pipeline.py", "--steps", "2:20")
    assert 'worker tag is "Denoise"' in " ".join(out.split())


@pytest.mark.torch
def test_the_tensor_example_gives_both_tables():
    out = run(sys.executable, ROOT / "examples/tensor_overhead.py").stdout
    assert out.count("\nTensor ") == out.count("\n__torch_function__ ") == 2
