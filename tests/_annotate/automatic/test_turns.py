"""A step is one turn of the training loop, whatever is updated in it, on every framework."""

import time

import pytest

import xprof_tags
from support import counts, rows

PAUSE_S = 0.3


def steps_and_calls(run, tag="optimizer"):
    report = run.report()
    steps = report["steps"]
    assert (steps["first"], steps["last"]) == (0, steps["count"] - 1)
    row = rows(report)[tag]
    assert row["step_share"] * steps["total_ns"] == pytest.approx(row["total_ns"])  # All in steps.
    return steps["count"], row["count"]


def assert_pauses_are_outside(report, count):
    assert (report["steps"]["count"], report["passes"]) == (count, [])
    assert report["steps"]["total_ns"] < PAUSE_S * 1e9


def pair(kit):
    net = kit.net()
    return net, kit.optimizer(net)


@pytest.mark.parametrize("phase", [0, 1], ids=["in the first turn", "in the second"])
@pytest.mark.parametrize("comes_first", [False, True], ids=["after the critic", "before it"])
def test_a_policy_that_updates_twice_in_every_second_turn(kit, start, phase, comes_first):
    run, critic, actor = start(), pair(kit), pair(kit)

    def update_actor():
        for _ in range(2):
            kit.train(*actor, kit.tensor())

    for turn in range(8):
        if comes_first and turn % 2 == phase:
            update_actor()
        kit.train(*critic, kit.tensor())
        if not comes_first and turn % 2 == phase:
            update_actor()
    assert steps_and_calls(run) == (8, 16)


@pytest.mark.parametrize("has_loader", [False, True])
def test_a_critic_that_updates_five_times_in_each_turn(kit, start, has_loader):
    run, critic, generator, batches = start(), pair(kit), pair(kit), iter(kit.loader(20))
    for _ in range(4):
        for _ in range(5):
            kit.train(*critic, next(batches) if has_loader else kit.tensor())
        kit.train(*generator, kit.tensor())
    assert steps_and_calls(run) == (4, 24)


def test_several_models_on_each_batch(kit, start):
    run, models = start(), [pair(kit) for _ in range(20)]
    for batch in kit.loader(4):
        for model in models:
            kit.train(*model, batch)
    assert steps_and_calls(run) == (4, 80)


def test_two_models_that_take_batches_in_turn(kit, start):
    run, models = start(), [pair(kit), pair(kit)]
    for _ in range(2):
        batches = iter(kit.loader(4))
        for index in range(4):
            kit.train(*models[index % 2], next(batches))
    assert steps_and_calls(run) == (8, 8)


def test_an_update_in_parts(kit, start, backend):
    run, (net, optimizer) = start(start_step=8, stop_step=10), pair(kit)
    other = kit.optimizer(net) if backend == "mxnet" else None  # It lets no gradient be used twice.
    for turn in range(12):
        kit.backward(net, kit.tensor())
        xprof_tags.range_push(f"turn{turn}")
        xprof_tags.range_pop()
        for _ in range(3):
            optimizer.step(1, ignore_stale_grad=True) if other else optimizer.step()
    parts = "optimizer optimizer optimizer"
    assert run.outline() == [f"{n}: forward backward turn{n} {parts}" for n in (8, 9)]


def test_one_optimizer_twice_in_a_turn(kit, start):
    run, model = start(), pair(kit)
    for _ in range(4):
        kit.train(*model, kit.tensor())
        kit.train(*model, kit.tensor())
    assert steps_and_calls(run) == (4, 8)


def test_a_long_loop_is_never_a_part_of_a_step(kit, start):
    run, model, search = start(), pair(kit), pair(kit)
    for turns in (20, 5):
        for _ in range(turns):
            kit.train(*model, kit.tensor())
        kit.train(*search, kit.tensor())
    assert steps_and_calls(run) == (27, 27)


def test_folds_with_a_model_each(kit, start):
    run = start()
    for _ in range(3):
        model = pair(kit)
        for _ in range(4):
            kit.train(*model, kit.tensor())
    assert steps_and_calls(run) == (12, 12)


def test_gradients_that_are_left_at_the_end_of_an_epoch(kit, start):
    run, (net, optimizer), loader = start(), pair(kit), kit.loader(5)
    for _ in range(2):
        for index, batch in enumerate(loader):
            kit.backward(net, batch)
            if index % 2:
                kit.step(optimizer)
        kit.step(optimizer)
    assert steps_and_calls(run, "backward") == (6, 10)


def test_a_while_loop_that_continues_and_restarts_its_loader(kit, start):
    run, (net, optimizer), loader = start(), pair(kit), kit.loader(3)
    batches, turn = iter(loader), 0
    while turn < 12:
        turn += 1
        try:
            batch = next(batches)
        except StopIteration:
            batches = iter(loader)
            batch = next(batches)
        kit.backward(net, batch)
        if turn % 2:
            continue
        kit.step(optimizer)
    assert steps_and_calls(run, "backward") == (6, 12)


def test_hooks_that_run_the_backward_pass_and_the_update(kit, start):
    run, (net, optimizer), losses = start(), pair(kit), []
    hooks = [lambda: (losses.pop().backward(), kit.step(optimizer)), lambda: None]
    for batch in kit.loader(3):
        with kit.recording():
            losses.append(kit.loss(net(batch)))
        for hook in hooks:
            hook()
    assert run.outline() == [f"{n}: data forward backward optimizer" for n in range(3)]


def test_an_evaluation_in_the_middle_of_an_accumulation_is_in_its_step(kit, start):
    run, (net, optimizer), validation = start(), pair(kit), kit.loader(2)
    for index, batch in enumerate(kit.loader(8)):
        kit.backward(net, batch)
        if index % 4 == 3:
            kit.step(optimizer)
        if index % 2:
            kit.evaluate(net, validation)
    assert steps_and_calls(run, "backward") == (2, 8)


def test_rollouts_are_outside_the_steps_and_are_no_evaluation(kit, start):
    run, model = start(), pair(kit)
    for _ in range(3):
        for _ in range(3):
            with kit.without_gradients():
                model[0](kit.tensor())
            time.sleep(PAUSE_S / 3)
        for _ in range(4):
            kit.train(*model, kit.tensor())
    assert_pauses_are_outside(report := run.report(), 12)
    assert counts(report) == {"forward": 21, "backward": 12, "optimizer": 12}


def test_turns_before_learning_starts_are_outside_the_steps(kit, start):
    run, model = start(), pair(kit)
    for turn in range(15):
        with kit.recording():
            model[0](kit.tensor())
        if turn < 2:
            time.sleep(PAUSE_S)
        elif turn % 2:
            kit.train(*model, kit.tensor())
    assert_pauses_are_outside(run.report(), 6)


def test_a_look_at_the_data_before_the_loop_is_outside_the_steps(kit, start):
    run, model, loader = start(), pair(kit), kit.loader(4)
    with kit.recording():
        model[0](next(iter(loader)))
    time.sleep(PAUSE_S)
    for batch in loader:
        kit.train(*model, batch)
    assert_pauses_are_outside(run.report(), 4)


@pytest.mark.parametrize("evaluates", [False, True])
def test_a_loader_that_reads_ahead(kit, start, evaluates):
    def ahead(loader):
        batches = iter(loader)
        following = next(batches, None)
        while following is not None:
            batch, following = following, next(batches, None)
            yield batch

    run, model = start(), pair(kit)
    for _ in range(3):
        for batch in ahead(kit.loader(5, on_sample=lambda: time.sleep(0.002))):
            kit.train(*model, batch)
        with xprof_tags.range("save"):
            time.sleep(PAUSE_S)
        if evaluates:
            kit.evaluate(model[0], ahead(kit.loader(3)))
    assert_pauses_are_outside(run.report(), 15)


def test_a_fetch_at_the_end_of_each_turn(kit, start):
    run, model, batches = start(start_step=1), pair(kit), iter(kit.loader(4))
    batch = next(batches)
    for _ in range(3):
        kit.train(*model, batch)
        batch = next(batches)
    assert run.outline() == [f"{n}: forward backward optimizer data" for n in (1, 2)]


def test_the_step_in_which_a_waiting_job_is_started_has_no_earlier_time(kit, start):
    run, model = start(start_step="manual"), pair(kit)
    for turn in range(12):
        if turn == 8:
            run.profiler.start()
            with xprof_tags.range("pause"):
                time.sleep(PAUSE_S)
        kit.train(*model, kit.tensor())
    report = run.report()
    assert (report["steps"]["first"], report["steps"]["last"]) == (8, 11)
    assert_pauses_are_outside(report, 4)


def test_two_loops_of_updates_after_each_rollout(kit, start):
    run, policy, value = start(), pair(kit), pair(kit)
    for _ in range(2):
        with kit.without_gradients():
            policy[0](kit.tensor())
        time.sleep(PAUSE_S)
        for _ in range(3):
            kit.train(*policy, kit.tensor())
        for _ in range(3):
            kit.train(*value, kit.tensor())
    assert_pauses_are_outside(run.report(), 12)


def test_a_policy_that_acts_in_eval_mode_as_each_turn_begins(kit, start):
    run, model = start(start_step=2), pair(kit)
    for _ in range(4):
        with kit.eval_mode(model[0]), kit.without_gradients():
            model[0](kit.tensor())
        kit.train(*model, kit.tensor())
    assert run.outline() == [f"{n}: forward forward backward optimizer" for n in (2, 3)]


def test_a_checkpoint_between_epochs_with_no_loader(kit, start, backend):
    run, model = start(), pair(kit)
    for _ in range(3):
        for _ in range(4):
            kit.train(*model, kit.tensor())
        if backend == "mxnet":
            model[0].save_parameters("saved")
        else:
            getattr(kit, backend).save(model[0].state_dict(), "saved")
        time.sleep(PAUSE_S)
    assert_pauses_are_outside(run.report(), 12)
