"""An integration says so if its trainer is too old, and wraps its methods without harm."""

import copy
import importlib
import sys

import pytest

from trainer_support import need
from xprof_tags._annotate.patches import Patches


@pytest.mark.parametrize(
    ("name", "package", "too_old", "oldest"),
    [
        pytest.param("lightning", "lightning", "1.9.5", "2.0", marks=pytest.mark.torch),
        pytest.param("transformers", "transformers", "4.45.2", "4.46", marks=pytest.mark.torch),
        pytest.param("ignite", "ignite", "0.4.1", "0.4.2", marks=pytest.mark.torch),
        pytest.param("paddle", "paddle", "2.5.2", "2.6", marks=pytest.mark.paddle),
        pytest.param("gluon", "mxnet", "1.8.0.post0", "1.9.1", marks=pytest.mark.mxnet),
    ],
)
def test_versions(monkeypatch, name, package, too_old, oldest):
    need(package)
    module = importlib.import_module(f"xprof_tags.integrations.{name}")

    def import_again(version):
        monkeypatch.setattr(sys.modules[package], "__version__", version)
        module.__spec__.loader.exec_module(importlib.util.module_from_spec(module.__spec__))

    with pytest.raises(ImportError, match=f"{oldest} or later, but {too_old} is installed"):
        import_again(too_old)
    for version in (oldest, f"{oldest}rc1", "10.0.0.dev0+local", "0.0.0", "unknown"):
        import_again(version)


def test_a_missing_method_is_a_warning(said):
    class Renamed:
        pass

    Patches().before(Renamed(), "fetch", print)
    assert said("Renamed has no method fetch")


def test_a_deep_copy_runs_its_own_plain_methods():
    class Trainer:
        def step(self):
            return self

    calls, trainer, patches = [], Trainer(), Patches()
    trainer.callback = trainer.step
    for name in ("step", "callback"):
        patches.before(trainer, name, lambda: calls.append("ours"))
    twin = copy.deepcopy(trainer)
    assert (twin.step(), twin.callback(), calls) == (twin, twin, [])


def test_removing_a_wrapper_keeps_one_that_was_put_over_it():
    class Trainer:
        def step(self):
            calls.append("step")

    calls, trainer, patches = [], Trainer(), Patches()
    patches.before(trainer, "step", lambda: calls.append("ours"))
    ours = trainer.step
    trainer.step = lambda: (calls.append("theirs"), ours())
    trainer.step()
    patches.remove()
    trainer.step()
    assert calls == ["theirs", "ours", "step", "theirs", "step"]
