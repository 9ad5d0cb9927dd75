"""What does a Tensor subclass cost? Much on a tiny tensor, and nothing on a large one.

python examples/tensor_overhead.py
"""

import functools
import importlib.util
import operator

import torch

from xprof_tags.bench import compare


class Plain(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl


class Intercepting(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        return super().__torch_function__(function, types, args, kwargs)


kinds = {
    "Tensor": torch.as_tensor,
    "plain subclass": lambda tensor: tensor.as_subclass(Plain),
    "__torch_function__": lambda tensor: tensor.as_subclass(Intercepting),
}
if importlib.util.find_spec("monai"):
    kinds["MetaTensor"] = importlib.import_module("monai.data").MetaTensor

for size in (1, 20_000_000):
    pair = torch.ones(size), torch.ones(size)
    cases = {
        name: functools.partial(operator.add, *map(make, pair)) for name, make in kinds.items()
    }
    print(f"\nAdding two tensors of {size:,} values\n{compare(cases)}")
