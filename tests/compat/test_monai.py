"""The replacements for MONAI's NVTX transforms."""

import inspect

import pytest

from support import paths
from trainer_support import need
from xprof_tags.compat import monai as ours


def test_every_spelling_passes_its_data_on(ranges):
    data = {"image": 1}
    for prefix in ("", "Rand"):
        for suffix in ("", "d", "D", "Dict"):
            push, mark, pop = (
                getattr(ours, prefix + name + suffix) for name in ("RangePush", "Mark", "RangePop")
            )
            outer, inner = push("outer"), push(msg="inner")
            assert outer.depth is None
            assert pop()(pop()(mark("here")(inner(outer(data))))) is data
            assert (outer.depth, inner.depth) == (0, 1)
    assert paths(ranges) == ["outer", "outer/inner"] * 8


@pytest.mark.torch
def test_names_signatures_and_traits_are_monais():
    monai = need("monai")
    from xprof_tags.integrations import ignite

    originals = {name: getattr(monai.transforms, name) for name in monai.transforms.nvtx.__all__}
    pairs = [(getattr(ours, name), original) for name, original in originals.items()]
    pairs += [(ours.Range, monai.utils.Range)]
    for name in monai.handlers.nvtx_handlers.__all__:
        pairs.append((getattr(ignite, name), getattr(monai.handlers, name)))
    for pair in pairs:
        parameters = [inspect.signature(each).parameters.values() for each in pair]
        first, second = ([(p.name, p.kind, p.default) for p in each] for each in parameters)
        assert first == second, pair
        assert len({each.__name__ for each in pair}) == 1
        for trait in (monai.transforms.Transform, monai.transforms.RandomizableTrait):
            assert len({issubclass(each, trait) for each in pair}) == 1, pair


@pytest.mark.torch
def test_a_caching_dataset_runs_the_random_ones_every_time(ranges):
    monai = need("monai")
    cached = [ours.RangePushd("cached"), ours.RangePopd()]
    chain = monai.transforms.Compose([*cached, ours.RandRangePushd("each"), ours.RandRangePopd()])
    dataset = monai.data.CacheDataset([{"image": 1}], chain, progress=False, runtime_cache=True)
    for _ in range(3):
        dataset[0]
    assert paths(ranges) == ["cached", "each", "each", "each"]
