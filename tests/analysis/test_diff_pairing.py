"""Which tags `xprof-tags diff` takes for the same model under two names."""

import json

import pytest

import xprof_tags
from traces import span, step, write

LAYERS = ("0", "1", "2")


def run(path, backend, models, ms=1):
    """Write a run whose `forward` has these models, each with its layers."""
    events = []
    for number in range(6):
        now = 100 * number
        events += step(number, now, now + 100) + span("forward", now, now + 99)
        for name, layers in models.items():
            events += span(name, now + 1, now + 2 + ms * len(layers))
            for index, layer in enumerate(layers):
                events += span(layer, now + 1.5 + ms * index, now + 1.5 + ms * (index + 1))
            now += 2 + ms * len(layers)
    path = write(path, events)
    path.write_text(path.read_text().replace('"backend": "nvtx"', f'"backend": "{backend}"'))
    return path


def renamed(cli, *runs):
    tags = json.loads(cli("diff", *runs, "--format", "json")[1])["tags"]
    paired = [tag for tag in tags if tag["before_path"]]
    return {
        tag["before_path"][-1]: tag["name"]
        for tag in paired
        if tag["before_path"][-1] != tag["name"]
    }


def test_the_layers_of_a_ported_model_are_compared_and_both_names_shown(cli):
    runs = (
        run("a", "mxnet", {"HybridSequential": LAYERS}),
        run("b", "torch", {"Sequential": LAYERS}, 2),
    )
    layer = json.loads(cli("diff", *runs, "--format", "json")[1])["tags"][2]
    assert layer["before_path"] == ["forward", "HybridSequential", "0"]
    assert layer["path"] == ["forward", "Sequential", "0"]
    assert (layer["ratio"], layer["verdict"]) == (2, "slower")
    assert "HybridSequential -> Sequential" in cli("diff", *runs)[1]


@pytest.mark.parametrize(
    ("framework", "old", "new", "pairs"),
    [
        ("torch", {"HybridSequential": LAYERS}, {"Sequential": LAYERS}, 1),
        ("mxnet", {"HybridSequential": ()}, {"Sequential": LAYERS}, 1),
        ("torch", {"ResNetV1": LAYERS}, {"ResNet": LAYERS}, 1),
        ("paddle", {"Net": ("fc1", "fc2")}, {"MLP": ("fc1", "relu", "fc2")}, 1),
        ("paddle", {"GNet": ("up",), "DNet": ("down",)}, {"Critic": ("down",), "Gen": ("up",)}, 2),
        ("torch", {"Encoder": LAYERS}, {"Decoder": LAYERS}, 0),
        ("paddle", {"Net": ("fc1", "fc2")}, {"MLP": ("conv", "pool")}, 0),
        ("paddle", {"Dropout": ()}, {"Softmax": ()}, 0),
        ("paddle", {"teacher": LAYERS}, {"student": LAYERS}, 0),
        ("paddle", {"Training": ("data", "loss")}, {"Evaluation": ("data", "loss")}, 0),
        ("paddle", {"Net": LAYERS}, {"Encoder": LAYERS, "Decoder": LAYERS}, 0),
        ("mxnet", {"HybridSequential": LAYERS, "Sequential": LAYERS}, {"Sequential": LAYERS}, 0),
    ],
)
def test_what_is_paired(cli, framework, old, new, pairs):
    assert len(renamed(cli, run("a", framework, old), run("b", "torch", new))) == pairs


def test_a_real_model_under_another_class_name(kit, cli):
    for folder in ("a", "b"):
        model = kit.net()
        name = type(model).__name__ + "V2" * (folder == "b")
        xprof_tags.annotate_layers(model, name=name)
        with xprof_tags.Profiler(enabled=True, output_dir=folder) as prof:
            for _ in prof.steps(range(2)):
                model(kit.tensor())
    tags = json.loads(cli("diff", "a", "b", "--format", "json")[1])["tags"]
    assert len(tags) > 2
    assert {tag["verdict"] for tag in tags} == {"inconclusive"}
    assert list(renamed(cli, "a", "b").values()) == [name]
