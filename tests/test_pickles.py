"""Pickles that earlier releases wrote still load, and what they hold still emits its ranges."""

import pickle
import sys
from pathlib import Path

import pytest

from kits import KITS
from support import TESTS, paths, run
from xprof_tags import Backend, ConfigError, Profiler, colors

STORED = TESTS / "fixtures/pickles"


def load_stored(group):
    return pickle.loads((STORED / f"{group}.pickle").read_bytes())


@pytest.fixture(params=["stored", "now"])
def load(request):
    """Loads a group of objects, as stored by the first release or by this code."""

    def load_new(group):
        run(sys.executable, TESTS / "jobs/store_pickles.py", group, "now.pickle")
        return pickle.loads(Path("now.pickle").read_bytes())

    return load_stored if request.param == "stored" else load_new


def test_annotated_built_ins(ranges):
    function, instance = load_stored("callables")
    assert function(-1) == 1
    instance(__file__).close()
    assert paths(ranges) == ["abs", "file"]


def test_ranges_keep_their_names_and_colours(load, ranges):
    stored = load("plain")
    for kind in ("deferred", "idle", "live", "reused", "muted", "mxnet", "monai"):
        with stored[f"{kind} range"]:
            pass
    with stored["tag"]:
        pass
    assert [(record.name, record.color) for record in ranges] == [
        ("deferred", colors.RED),
        ("idle", None),
        ("live", colors.CYAN),
        ("reused", None),
        ("orange", colors.ORANGE),
        ("monai", None),
        ("tag", None),
    ]


def test_annotated_objects_work_and_emit_their_ranges(ranges):
    stored = load_stored("plain")
    assert (stored["function"](2), stored["muted function"](3)) == (4, 6)
    assert stored["instance"]("ab") == stored["monai instance"]("ab") == "ba"
    assert stored["dataset"][5] == 5
    assert (stored["methods"].read(), stored["methods"].write()) == ("read", "written")
    assert stored["chain"]("ab") == "baba"
    assert stored["monai chain"](1) == 1
    assert paths(ranges) == [
        *("double", "Flip", "flipped", "items", "Store.read", "Store.write"),
        *("Compose", "Compose/Flip", "Compose/double", "pushed"),
    ]
    assert ranges[0].color == colors.BLUE


def test_profilers_and_their_calls_annotate_for_the_current_profiler(load, ranges):
    stored = load("plain")
    for state in ("on", "off", "muted"):
        assert isinstance(stored[f"profiler {state}"], Profiler)
        with stored[f"profiler {state}"].range(state):
            pass
    with stored["module call"]("module"), stored["profiler call"]("method"):
        pass
    (start, push), (pop, stop) = stored["cuda_bind"], stored["cuda_bind ends"]
    start(), push("bound"), pop(), stop()
    assert paths(ranges) == ["on", "off", "module", "module/method", "bound"]


def test_the_replacements_for_other_libraries_ranges(load, ranges):
    stored = load("ported")
    for each in stored["ranges"]:
        with each:
            pass
    assert (stored["function"](2), stored["chain"](1)) == (4, 1)
    function = ["double"] if load is load_stored else []  # A new pickle holds the plain function.
    assert paths(ranges) == ["on", "annotate", "layer 3 {}", *function, "pushed"]
    assert ranges[1].color == 0x800080


def test_records_errors_and_backends(load):
    stored = load("plain")
    assert stored["records"] == [("recorded", ("recorded",), None, 0)]
    assert (type(stored["error"]), stored["error"].args) == (ConfigError, ("wrong",))
    assert type(stored["backend"]) is Backend


LAYERS = ["0", "1", "1.0", "1.1"]


@pytest.mark.parametrize(
    "framework", [pytest.param(n, marks=getattr(pytest.mark, n)) for n in KITS]
)
def test_tagged_models(framework, ranges):
    kit = KITS[framework]()
    if framework == "mxnet" and kit.mxnet.__version__ >= "2":
        pytest.skip("MXNet 2 can't pickle a Block")
    stored = load_stored(framework)
    assert b"xprof_tags" not in pickle.dumps([stored[key] for key in ("backward", "annotated")])
    root = type(stored["tagged"]).__name__

    def names_of(action):
        ranges.clear()
        action()
        return [record.name for record in ranges]

    assert names_of(lambda: stored["tagged"](kit.tensor())) == [root, *LAYERS]
    assert names_of(lambda: stored["annotated"](kit.tensor())) == ["net"]
    assert names_of(lambda: stored["monai"](kit.tensor())) == ["monai"]
    assert names_of(lambda: stored["backward"](kit.tensor())) == [root, *LAYERS]
    stored["tags"].remove()
    assert names_of(lambda: stored["tagged"](kit.tensor())) == []
    if framework == "torch":
        from ignite.engine import Engine

        backward = [f"{name}.backward" for name in (root, "1", "1.1", "1.0", "0")]
        assert names_of(lambda: kit.gradients(stored["backward"])) == [root, *LAYERS, *backward]
        assert names_of(stored["optimizer"].step) == ["SGD"]
        stored["handler"].attach(engine := Engine(lambda engine, batch: batch))
        assert engine.run([1, 2]).output == 2


@pytest.mark.parametrize(
    "group", ["plain", "ported", pytest.param("torch", marks=pytest.mark.torch)]
)
def test_new_pickles_name_one_private_module(group):
    modules = set()

    class Watching(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    run(sys.executable, TESTS / "jobs/store_pickles.py", group, "now.pickle")
    with open("now.pickle", "rb") as file:
        Watching(file).load()
    private = {name for name in modules if name.startswith("xprof_tags") and "._" in name}
    # The integrations use the public API alone, and so keep their shared class where it was.
    assert private <= {"xprof_tags.integrations._loop", "xprof_tags._pickles"}


@pytest.mark.torch
def test_a_layer_that_was_stored_without_its_model(ranges):
    import torch

    from xprof_tags import _pickles

    layer = torch.nn.ReLU()
    layer._xprof_tags_hooks = (_pickles.Label(_pickles.ROUTER, "relu", None), _pickles.LayerCall)
    layer.register_forward_pre_hook(_pickles.before_forward)
    layer.register_forward_hook(_pickles.after_forward, always_call=True)
    layer(layer(torch.ones(1)))
    assert set(paths(ranges)) == {"relu"}
    assert vars(layer) == vars(torch.nn.ReLU())


@pytest.mark.torch
def test_a_stored_hook_loads_in_a_process_that_has_imported_nothing():
    Path("hook.pickle").write_bytes(b"cxprof_tags_torch.layers\nbefore_forward\n.")
    assert "before_forward" in run(sys.executable, "-m", "pickle", "hook.pickle").stdout
