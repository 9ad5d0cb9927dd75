"""Puts an annotated model through torch's tools, beside its plain twin. Usage: on|off"""

import copy
import io
import pickle
import sys

import cloudpickle
import torch
from torch import nn
from torch.ao import quantization
from torch.nn import functional

import xprof_tags

xprof_tags.Profiler(enabled=sys.argv[1] == "on", record="none")
plain_call = nn.Module.__call__


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.relu = nn.Linear(4, 4), nn.ReLU()

    def forward(self, x):
        return functional.gelu(self.relu(self.fc(x)))


def saved(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


TOOLS = {
    "quantize": lambda model: quantization.quantize_dynamic(model, {nn.Linear}),
    "fuse": lambda model: quantization.fuse_modules(model, [["0.fc", "0.relu"]]),
    "script": torch.jit.script,
    "trace": lambda model: torch.jit.trace(model, x),
    "fx": torch.fx.symbolic_trace,
    "export": lambda model: torch.export.export(model, (x,)).module(),
    "copy": copy.deepcopy,
    "save": saved,
}
ANNOTATIONS = {
    "recursive": lambda model: xprof_tags.annotate(model, recursive=True),
    "layers": lambda model: xprof_tags.annotate_layers(model, backward=True),
    "forward": lambda model: [xprof_tags.annotate(m, methods="forward") for m in model.modules()],
}


def make():
    torch.manual_seed(0)
    return nn.Sequential(Block(), nn.Linear(4, 2)).eval()


def outcome(model):
    return repr(model), getattr(model, "code", None), model(x).tolist()


def pickled(model):
    """Without the tensors, whose addresses a pickle holds."""
    pickler = pickle.Pickler(file := io.BytesIO())
    pickler.persistent_id = lambda obj: "tensor" if isinstance(obj, torch.Tensor) else None
    pickler.dump(model)
    return file.getvalue()


x = torch.ones(1, 4)
expected = {name: outcome(tool(make())) for name, tool in TOOLS.items()}
expected_pickle = pickled(make())
for kind, annotate in ANNOTATIONS.items():
    for name, tool in TOOLS.items():
        annotate(model := make())
        assert outcome(tool(model)) == expected[name], (kind, name)
    assert pickled(model) == expected_pickle, kind
    assert b"xprof_tags" not in cloudpickle.dumps((model, model.__call__, model[0].forward)), kind
assert (nn.Module.__call__ is plain_call) == (sys.argv[1] == "off")


class Decorated(Block):
    @xprof_tags.range("decorated")
    def forward(self, x):
        return functional.gelu(self.activation(x))


model = Decorated()
model.activation = xprof_tags.annotate(functional.softsign)
assert torch.equal(torch.jit.script(model)(x), model(x))
