"""The steps and phases that are found in plain loops, on every framework."""

import itertools
import queue
import threading

import pytest

import xprof_tags
from kits import same
from loops import STEP, steps
from support import OTHER_BACKEND, depth
from xprof_tags import Profiler
from xprof_tags._annotate.automatic.step_finder import StepFinder

NO_LOADER = "forward backward optimizer"


@pytest.fixture
def model(kit):
    net = kit.net()
    return net, kit.optimizer(net)


def test_epochs_with_evaluation_before_and_between(kit, start):
    run = start()
    net = kit.net()
    optimizer, train, validation = kit.optimizer(net), kit.loader(3), kit.loader(4)
    kit.evaluate(net, validation)
    for _ in range(2):
        for batch in train:
            kit.train(net, optimizer, batch)
        kit.evaluate(net, validation)
        xprof_tags.range_push("save")
        xprof_tags.range_pop()
    after_epoch = ["evaluate", "save"]
    expected = ["evaluate", *steps(STEP, 3), *after_epoch, *steps(STEP, 3, 6), *after_epoch]
    assert run.outline() == expected


def test_evaluation_in_an_epoch_that_is_left_early_or_uses_the_training_loader(kit, model, start):
    run, train, validation = start(), kit.loader(3), kit.loader(9)
    for index, batch in enumerate(train):
        kit.train(*model, batch)
        if index == 0:
            with kit.eval_mode(model[0]), kit.without_gradients():
                count = itertools.count()
                for sample in validation:
                    model[0](sample)
                    if next(count) == 2:
                        break
            with xprof_tags.range("save"):
                pass
    kit.evaluate(model[0], train)
    for batch in train:
        kit.train(*model, batch)
    first_epoch = [f"0: {STEP}", "evaluate", "save", *steps(STEP, 1, 3)]
    assert run.outline() == [*first_epoch, "evaluate", *steps(STEP, 3, 6)]


def test_what_follows_an_evaluation_is_never_a_part_of_it(kit, model, start):
    run, batches = start(), iter(kit.loader(9))
    for source in (lambda: itertools.islice(kit.loader(9), 3), lambda: [next(batches)]):
        kit.train(*model, kit.tensor())
        kit.evaluate(model[0], source())
        with xprof_tags.range("save"):
            pass
    lines = [line for line, _ in itertools.groupby(run.outline())]
    assert lines == [f"0: {NO_LOADER}", "evaluate", "save", f"1: {NO_LOADER}", "evaluate", "save"]


@pytest.mark.parametrize("first", range(6, 13))
def test_a_late_window_has_the_same_steps_as_a_whole_run(kit, model, start, first):
    run, train, validation = (
        start(start_step=first, stop_step=first + 2),
        kit.loader(10),
        kit.loader(2),
    )
    for epoch in range(3):
        for index, batch in enumerate(train):
            xprof_tags.range_push(f"batch{epoch * 10 + index}")
            xprof_tags.range_pop()
            kit.backward(model[0], batch)
            if index % 2:
                kit.step(model[1])
        kit.evaluate(model[0], validation)
    expected = [
        f"{n}: data batch{2 * n} forward backward data batch{2 * n + 1} forward backward optimizer"
        for n in (first, first + 1)
    ]
    assert [line for line in run.outline() if line != "evaluate"] == expected


def test_start_and_a_second_optimizer_long_before_the_window(kit, model, start):
    run, other = start(start_step=100), kit.net()
    for _ in range(6):
        kit.train(*model, kit.tensor())
    other_optimizer = kit.optimizer(other)
    for index in range(3):
        if index == 2:
            run.profiler.start()
        kit.train(*model, kit.tensor())
        kit.train(other, other_optimizer, kit.tensor())
    assert run.outline() == [f"8: {NO_LOADER} {NO_LOADER}"]


def test_accumulation(kit, model, start):
    run = start()
    for index, batch in enumerate(kit.loader(6)):
        kit.backward(model[0], batch)
        if index % 2:
            kit.step(model[1])
    assert run.outline() == steps("data forward backward " * 2 + "optimizer", 3)


@pytest.mark.parametrize("has_loader", [True, False])
def test_two_optimizers_on_one_batch(kit, model, start, has_loader):
    run, other = start(), kit.net()
    other_optimizer = kit.optimizer(other)
    for batch in kit.loader(3) if has_loader else [kit.tensor()] * 3:
        with kit.without_gradients():
            other(batch)
        kit.train(*model, batch)
        kit.train(other, other_optimizer, batch)
    assert run.outline() == steps("data " * has_loader + f"forward {NO_LOADER} {NO_LOADER}", 3)


def test_a_gan_that_switches_modes_between_its_updates(kit, model, start):
    run, other = start(), kit.net()
    other_optimizer = kit.optimizer(other)
    for batch in kit.loader(3):
        kit.train(*model, batch)
        kit.evaluate(model[0], [batch])
        kit.train(other, other_optimizer, batch)
    assert run.outline() == steps(f"{STEP} forward {NO_LOADER}", 3)


def test_evaluation_after_a_step_that_leaves_an_optimizer_out(kit, model, start, backend):
    if backend == "mxnet":
        pytest.skip(OTHER_BACKEND)  # It has no eval mode, so the call may be for the other update.
    run, unused = start(), kit.optimizer(model[0])
    for index, batch in enumerate(kit.loader(3)):
        kit.train(*model, batch)
        if index == 1:
            kit.evaluate(model[0], [batch])
    assert run.outline() == [*steps(STEP, 2), "evaluate", f"2: {STEP}"]
    del unused


def test_an_optimizer_that_is_never_used_is_not_waited_for(kit, model, start):
    run, unused = start(), kit.optimizer(model[0])
    for _ in range(4):
        kit.train(*model, kit.tensor())
    assert run.outline() == steps(NO_LOADER, 4)
    del unused


def test_no_loader_with_evaluation(kit, model, start):
    run = start()
    for index in range(4):
        kit.train(*model, kit.tensor())
        if index == 1:
            kit.evaluate(model[0], [kit.tensor()])
    assert run.outline() == [*steps(NO_LOADER, 2), "evaluate", *steps(NO_LOADER, 2, 4)]


@pytest.mark.parametrize("has_loader", [True, False])
def test_samples_from_an_averaged_copy_of_the_model(kit, model, start, has_loader):
    run, average = start(), kit.net()
    for index, batch in enumerate(kit.loader(4) if has_loader else [kit.tensor()] * 4):
        kit.train(*model, batch)
        if index % 2:
            kit.evaluate(average, [batch])
    step = STEP if has_loader else NO_LOADER
    assert run.outline() == [*steps(step, 2), "evaluate", *steps(step, 2, 4), "evaluate"]


def test_a_teacher_that_starts_late_is_known_by_its_second_step(kit, model, start):
    run, teacher = start(start_step=2), kit.net()
    for index in range(4):
        if index:
            kit.evaluate(teacher, [kit.tensor()])
        kit.train(*model, kit.tensor())
    assert run.outline() == steps(f"forward {NO_LOADER}", 2, 4)


def test_an_evaluation_that_leaves_gradients_on(kit, model, start):
    run, train, validation = start(), kit.loader(2), kit.loader(3)
    for _ in range(2):
        for batch in train:
            kit.train(*model, batch)
        for batch in validation:
            with kit.recording():
                model[0](batch)
    assert run.outline() == [*steps(STEP, 2), "evaluate", *steps(STEP, 2, 4), "evaluate"]


def test_losses_that_are_summed_over_batches_are_no_evaluation(kit, model, start):
    run = start()
    for _ in range(2):
        with kit.recording():
            loss = sum(kit.loss(model[0](batch)) for batch in itertools.islice(kit.loader(9), 2))
        loss.backward()
        kit.step(model[1])
    assert run.outline() == steps(f"data forward {STEP}", 2)


def test_a_model_that_is_left_in_eval_mode_trains_on(kit, model, start):
    run, train = start(), kit.loader(2)
    for batch in train:
        kit.train(*model, batch)
    with kit.eval_mode(model[0]):
        for batch in train:
            kit.train(*model, batch)
    assert run.outline() == steps(STEP, 4)


def test_a_step_that_an_evaluation_interrupts_is_counted_once(kit, model, start):
    run, train, validation = start(), kit.loader(3), kit.loader(2)
    for _ in range(2):
        for index, batch in enumerate(train):
            kit.backward(model[0], batch)
            if index % 2:
                kit.step(model[1])
        kit.evaluate(model[0], validation)
    step = f"data forward backward {STEP}"
    assert run.outline() == [f"0: {step}", "evaluate", f"1: {step}", "evaluate"]


def test_a_checkpoint_after_a_loop_over_a_zip_or_an_endless_generator(kit, model, start):
    def endless(loader):
        while True:
            for batch in loader:  # noqa: UP028
                yield batch

    run, validation = start(), endless(kit.loader(9))
    for _ in range(2):
        for batch, _ in zip(kit.loader(3), kit.loader(2), strict=False):
            kit.train(*model, batch)
        with xprof_tags.range("save"):
            pass
    for _ in range(2):
        kit.evaluate(model[0], [next(validation)])
    with xprof_tags.range("save"):
        pass
    step, lines = f"data {STEP}", [line for line, _ in itertools.groupby(run.outline())]
    assert lines == [*steps(step, 2), "save", *steps(step, 2, 4), "save", "evaluate", "save"]


def test_batches_that_a_loader_gave_earlier(kit, model, start):
    run = start()
    for batch in list(kit.loader(3)):
        kit.train(*model, batch)
    assert run.outline() == steps(NO_LOADER, 3)


@pytest.mark.parametrize("has_loader", [True, False])
def test_a_teacher_is_no_evaluation(kit, model, start, has_loader):
    run, teacher = start(), kit.net()
    with kit.eval_mode(teacher):
        for _ in range(2):
            for batch in kit.loader(2) if has_loader else [kit.tensor()] * 2:
                with kit.without_gradients():
                    teacher(batch)
                kit.train(*model, batch)
    assert run.outline() == steps("data " * has_loader + f"forward {NO_LOADER}", 4)


def test_a_policy_that_acts_without_gradients_is_no_evaluation(kit, model, start):
    run = start()
    for _ in range(3):
        with kit.without_gradients():
            model[0](kit.tensor())
            model[0](kit.tensor())
        kit.train(*model, kit.tensor())
    assert run.outline() == steps(f"forward forward {NO_LOADER}", 3)


@pytest.mark.parametrize("has_loader", [True, False])
def test_inference(kit, start, has_loader):
    run, first, second = start(), kit.net(), kit.net()
    with kit.eval_mode(first), kit.without_gradients():
        for batch in kit.loader(3) if has_loader else [kit.tensor()] * 3:
            first(batch)
            second(batch)
    assert run.outline() == steps("data " * has_loader + "forward forward", 3)


def test_a_trial_call_before_the_optimizer_is_made_is_no_step(kit, start, said):
    run, net = start(), kit.net()
    net(kit.tensor())
    optimizer = kit.optimizer(net)
    for batch in kit.loader(2):
        kit.train(net, optimizer, batch)
    assert (run.outline(), said()) == (steps(STEP, 2), [])


def test_training_is_captured_after_inference_has_used_the_window(kit, start, said):
    run, net = start(start_step=1, stop_step=2), kit.net()
    kit.evaluate(net, kit.loader(4))
    optimizer = kit.optimizer(net)
    for batch in kit.loader(4):
        kit.train(net, optimizer, batch)
    assert run.outline() == ["1: data forward", f"1: {STEP}"]
    assert said("before the script made an optimizer")


def test_updates_without_an_optimizer(kit, start):
    run, net = start(), kit.net()
    for _ in range(3):
        kit.backward(net, kit.tensor())
    assert run.outline() == steps("forward backward", 3)


def test_a_fetch_before_a_break_is_no_step(kit, model, start):
    run = start()
    for index, batch in enumerate(kit.loader(9)):
        if index == 2:
            break
        kit.train(*model, batch)
    assert run.outline() == steps(STEP, 2)


def test_a_dataset_that_calls_a_layer_and_a_loader(kit, model, start):
    run, transform, inner = start(), kit.net(), kit.loader(2)
    for batch in kit.loader(2, on_sample=lambda: [transform(each) for each in inner]):
        kit.train(*model, batch)
    assert run.outline() == steps(STEP, 2)


def test_a_thread_that_prefetches_is_left_alone(kit, model, start):
    run, batches = start(), queue.Queue(1)
    kit.train(*model, kit.tensor())
    thread = threading.Thread(target=lambda: [batches.put(batch) for batch in kit.loader(3)])
    thread.start()
    for _ in range(3):
        batches.get()
        kit.train(*model, kit.tensor())
    thread.join()
    assert run.outline() == steps(NO_LOADER, 4)


def test_training_on_another_thread(kit, model, start, backend):
    if backend == "mxnet":
        pytest.skip(OTHER_BACKEND)  # MXNet 2's kind of array is set for each thread.
    run = start()
    thread = threading.Thread(target=lambda: [kit.train(*model, each) for each in kit.loader(2)])
    thread.start()
    thread.join()
    assert run.outline() == steps(STEP, 2)


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_exception_leaves_no_range_open(kit, model, start, error):
    class Failing(kit.layer_class()):
        def __init__(self):
            super().__init__()
            self.net = model[0]

        def forward(self, batch):
            raise error

    run = start()
    with pytest.raises(error), kit.recording():
        Failing()(kit.tensor())
    assert depth() == 0
    for _ in range(2):
        kit.train(*model, kit.tensor())
    assert run.outline() == [f"0: forward {NO_LOADER}", f"1: {NO_LOADER}"]


def test_a_fault_in_the_tagging_does_not_reach_the_loop(kit, model, said, monkeypatch):
    monkeypatch.setattr(StepFinder, "backward", lambda self, site: 1 / 0)
    with Profiler(enabled=True, auto_tag=True):
        for batch in kit.loader(2):
            kit.train(*model, batch)
    assert (len(said("Automatic tagging failed (ZeroDivisionError")), depth()) == (1, 0)


def framework_functions(kit, optimizer, loader):
    owners = [*type(optimizer).__mro__, *type(loader).__mro__, *type(iter(loader)).__mro__]
    owners += [*type(kit.net()).__mro__, *type(kit.tensor()).__mro__]
    names = ("__init__", "__call__", "__iter__", "__next__", "step", "backward")
    return [vars(owner).get(name) for owner in owners for name in names]


def test_functions_are_wrapped_only_with_the_setting_and_until_the_window_closes(kit, model, start):
    loader = kit.loader(6)
    before = framework_functions(kit, model[1], loader)
    Profiler(enabled=True, record="none").close()
    Profiler(enabled=False, auto_tag=True).close()
    assert framework_functions(kit, model[1], loader) == before
    run = start(start_step=2, stop_step=4)
    assert framework_functions(kit, model[1], loader) != before
    for batch in loader:
        kit.train(*model, batch)
    assert framework_functions(kit, model[1], loader) == before
    run.profiler.start()
    for batch in kit.loader(1):
        kit.train(*model, batch)
    assert run.outline() == [*steps(STEP, 2, 4), f"4: {STEP}"]
    assert framework_functions(kit, model[1], loader) == before


def test_results_and_classes_are_unchanged(kit, start):
    def train(net):
        optimizer = kit.optimizer(net)
        for batch in kit.loader(3):
            kit.train(net, optimizer, batch)
        return kit.gradients(net)

    net = kit.net()
    net(kit.tensor())
    plain = kit.net()
    for ours, theirs in zip(kit.weights(plain).values(), kit.weights(net).values(), strict=True):
        kit.assign(ours, theirs)
    classes, attributes, expected = type(net).__mro__, set(vars(net)), train(plain)
    run = start()
    assert same(train(net), expected)
    assert (type(net).__mro__, set(vars(net))) == (classes, attributes)
    assert run.outline()[:3] == steps(STEP, 3)


def test_a_loaders_workers_write_nothing(kit, model, start, backend):
    run = start()
    for batch in kit.loader(3, num_workers=1):
        kit.train(*model, batch)
    first = "0: " + "data " * (backend != "mxnet") + STEP  # It starts the workers.
    assert run.outline() == [first, *steps(STEP, 1, 3)]
    assert len(run.profiler.files) == 1
