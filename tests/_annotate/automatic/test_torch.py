"""What only PyTorch's loops do."""

import copy
import pickle

import pytest

from loops import STEP, Torch, steps

pytestmark = pytest.mark.torch


@pytest.fixture
def kit():
    return Torch()


def test_a_scheduler_that_was_made_first_and_a_skipped_update(kit, start):
    torch, net = kit.torch, kit.net()
    optimizer = kit.optimizer(net)
    scheduler, scaler = torch.optim.lr_scheduler.StepLR(optimizer, 1), torch.amp.GradScaler("cpu")
    own_step, run = optimizer.step, start()
    kit.train(net, optimizer, kit.tensor())
    for factor in (1, float("inf"), 1):
        optimizer.zero_grad()
        scaler.scale(net(kit.tensor()).sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
        scheduler.step()
    assert scaler.get_scale() == 2.0**15
    assert run.outline() == steps("forward backward optimizer", 4)
    assert optimizer.step is own_step


def test_a_closure_is_not_the_optimizers_time(kit, start):
    run, net = start(), kit.net()
    optimizer = kit.torch.optim.LBFGS(net.parameters(), 0.01, max_iter=2, max_eval=5)

    def closure():
        optimizer.zero_grad()
        loss = kit.loss(net(kit.tensor()))
        loss.backward()
        return loss

    for by_name in (False, True):
        optimizer.step(closure=closure) if by_name else optimizer.step(closure)
    assert run.outline() == steps("forward backward optimizer forward backward optimizer", 2)


def test_an_optimizer_inside_another(kit, start):
    class Outer(kit.torch.optim.Optimizer):
        def __init__(self, net):
            super().__init__(net.parameters(), {})
            self.inner = kit.optimizer(net)

        def step(self):
            self.inner.step()

    run, net = start(), kit.net()
    optimizer = Outer(net)
    for _ in range(3):
        kit.train(net, optimizer, kit.tensor())
    assert run.outline() == steps("forward backward optimizer", 3)


@pytest.mark.parametrize("reentrant", [True, False])
def test_activation_checkpointing(kit, start, reentrant):
    from torch.utils.checkpoint import checkpoint

    run, net = start(), kit.net()
    optimizer = kit.optimizer(net)
    for batch in kit.loader(2):
        checkpoint(net, batch.requires_grad_(), use_reentrant=reentrant).sum().backward()
        optimizer.step()
    assert run.outline() == steps(STEP, 2)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_wrapped_traced_and_copied_models(kit, start):
    torch, run, net = kit.torch, start(), kit.net()
    optimizer = kit.optimizer(net)
    models = [
        torch.nn.DataParallel(net),
        torch.jit.script(net),
        torch.jit.trace(net, kit.tensor(), check_trace=False),
        torch.fx.symbolic_trace(net),
        copy.deepcopy(net),
        pickle.loads(pickle.dumps(net)),
    ]
    assert b"xprof" not in pickle.dumps((net, optimizer))
    for model, batch in zip(models, kit.loader(6), strict=True):
        kit.train(model, optimizer, batch)
    assert run.outline() == steps(STEP, 6)


def test_a_layer_whose_parameters_are_turned_off_is_no_forward(kit, start):
    run, net = start(), kit.net()
    optimizer, norm = kit.optimizer(net), kit.torch.nn.LayerNorm(4, elementwise_affine=False)
    kit.train(net, optimizer, norm(kit.tensor()))
    assert run.outline() == ["0: forward backward optimizer"]


def test_evaluation_on_batches_of_the_training_iterator(kit, start):
    run, net, batches = start(), kit.net(), iter(kit.loader(9))
    optimizer = kit.optimizer(net)
    for _ in range(2):
        for _ in range(2):
            kit.train(net, optimizer, next(batches))
        kit.evaluate(net, [next(batches)])
    assert run.outline() == [*steps(STEP, 2), "evaluate", *steps(STEP, 2, 4), "evaluate"]


def test_a_validation_with_no_loader_before_training(kit, start):
    run, net = start(), kit.net()
    optimizer = kit.optimizer(net)
    kit.evaluate(net, [kit.tensor()] * 2)
    for _ in range(2):
        kit.train(net, optimizer, kit.tensor())
    assert run.outline() == ["evaluate", *steps("forward backward optimizer", 2)]


def test_a_direct_call_of_autograds_engine(kit, start):
    """Megatron makes one, so that it can free a stage's output before the backward pass."""
    torch, net = kit.torch, kit.net()
    engine, run = torch.autograd.Variable._execution_engine, start()
    optimizer = kit.optimizer(net)
    for batch in kit.loader(2):
        loss = net(batch).sum()
        torch.autograd.Variable._execution_engine.run_backward(
            (loss,),
            (torch.ones(()),),
            False,
            False,
            (),
            allow_unreachable=True,
            accumulate_grad=True,
        )
        optimizer.step()
    assert run.outline() == steps(STEP, 2)
    assert torch.autograd.Variable._execution_engine is engine
