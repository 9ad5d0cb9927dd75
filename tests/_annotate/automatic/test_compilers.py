"""A compiled model gets its `forward`, and is compiled no more often than without tagging."""

import json

import pytest

from loops import STEP, MXNet, steps
from support import NEEDS_GPU, is_old_torch, job


def printed(*arguments):
    return json.loads(job(*arguments).stdout.splitlines()[-1])


@pytest.mark.torch
def test_torch_compile():
    plain, auto = printed("auto/torch_compile")
    for case, expected in plain.items():
        assert auto[case]["dynamo"] == expected["dynamo"], case
        assert auto[case]["weights"] == expected["weights"], case
    assert auto["compiled_model"]["outline"] == steps(STEP, 2, 4)
    assert auto["compiled_in_place"]["outline"] == steps(STEP, 2, 4)
    # An older Dynamo compiles such a model apart from the step, so that its call is seen.
    phases = STEP if is_old_torch() else "data backward optimizer"
    assert auto["compiled_step"]["outline"] == steps(phases, 2, 4)


@pytest.mark.paddle
@pytest.mark.parametrize("mode", ["ast", "sot"])
def test_paddle_to_static(mode):
    import paddle

    if mode == "ast" and paddle.is_compiled_with_cuda() and not paddle.device.cuda.device_count():
        pytest.skip(NEEDS_GPU)  # Such a build crashes here, also without this library.
    result = printed("auto/paddle_to_static", mode)
    assert result == {"translations": [1] * 7, "outline": steps(STEP, 2, 4)}


@pytest.mark.mxnet
def test_hybridize(start):
    run, kit = start(), MXNet()
    net = kit.net()
    net.hybridize()
    optimizer = kit.optimizer(net)
    for batch in kit.loader(3):
        kit.train(net, optimizer, batch)
    assert run.outline() == steps(STEP, 3)
