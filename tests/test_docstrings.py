"""Every public function and class has a docstring with its arguments, and an example that runs."""

import doctest
import importlib
import inspect

import pytest

import xprof_tags
from support import TESTS, reset
from surface import own_members, public_names

MODULES = [
    *("", ".analysis", ".backend", ".bench", ".colors", ".testing"),
    *(".compat.cuda_bind", ".compat.monai", ".compat.mxnet_nvtx"),
    *(".compat.fastspeech", ".compat.nvtx"),
    *(".compat.torch_cuda.nvtx", ".compat.torch_cuda.profiler"),
    pytest.param(".integrations.gluon", marks=pytest.mark.mxnet),
    pytest.param(".integrations.ignite", marks=pytest.mark.torch),
    pytest.param(".integrations.lightning", marks=pytest.mark.torch),
    pytest.param(".integrations.paddle", marks=pytest.mark.paddle),
    pytest.param(".integrations.transformers", marks=pytest.mark.torch),
]


def documented(module):
    """Each public definition, and whether it needs an example. Methods to override need none."""
    for value in (getattr(module, name) for name in public_names(module)):
        if inspect.isfunction(value) or inspect.isclass(value):
            yield value, True
        if inspect.isclass(value) and "integrations" not in module.__name__:
            for name, member in own_members(value).items():
                member = getattr(member, "fget", member)
                if name[0] != "_" and inspect.isfunction(member):
                    yield member, value is xprof_tags.Profiler


def parameters(value):
    function = own_members(value).get("__init__") if inspect.isclass(value) else value
    found = inspect.signature(function).parameters.values() if function else ()
    return [p.name for p in found if p.name != "self" and not p.kind.name.startswith("VAR_")]


@pytest.mark.parametrize("name", MODULES)
def test_docstrings(name):
    module = importlib.import_module(f"xprof_tags{name}")
    for value, needs_example in documented(module):
        text, title = inspect.getdoc(value), value.__qualname__
        assert text, title
        assert "Example:" in text or not needs_example, title
        for parameter in parameters(value):
            assert f"\n    {parameter}: " in text.partition("Args:")[2], (title, parameter)
        names = {**vars(module), "xprof_tags": xprof_tags}
        if module is xprof_tags:
            del names["range"]
        reset()
        examples = doctest.DocTestParser().get_doctest(text, names, title, None, 0)
        assert not doctest.DocTestRunner().run(examples).failed, title


def test_the_package_root_stays_small():
    modules = list((TESTS.parent / "xprof_tags").glob("*.py"))
    assert 0 < len(modules) <= 12
