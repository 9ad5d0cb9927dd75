"""Automatic tagging beside a script's own steps and ranges: nothing is counted twice."""

import pytest

import xprof_tags
from loops import STEP, steps


@pytest.fixture
def model(kit):
    net = kit.net()
    return net, kit.optimizer(net)


def test_annotations_nest_inside_the_automatic_tags(kit, model, start):
    run = start()
    with xprof_tags.annotate_layers(model[0], name="net", depth=0):
        for batch in kit.loader(2):
            kit.train(*model, batch)
    assert run.outline() == steps("data forward forward/net backward optimizer", 2)


def test_a_range_with_the_name_of_a_phase_is_not_repeated(kit, model, start):
    run, net = start(), xprof_tags.annotate(model[0], "forward")
    for batch in kit.loader(2):
        kit.backward(net, batch)
        with xprof_tags.range("optimizer"):
            kit.step(model[1])
    assert run.outline() == steps(STEP, 2)


def test_the_scripts_steps_win(kit, model, start):
    run = start()
    for _, batch in run.profiler.steps(kit.loader(3), start=10):
        kit.train(*model, batch)
        kit.train(*model, batch)
    kit.evaluate(model[0], kit.loader(2))
    with xprof_tags.range("evaluate"):
        kit.evaluate(model[0], kit.loader(2))
    assert run.outline() == [
        *steps(f"{STEP} forward backward optimizer", 10, 13),
        *["evaluate"] * 2,
    ]


def test_a_script_that_reports_a_step_after_its_fetch(kit, model, start):
    run = start(start_step=0, stop_step=3)
    for index, batch in enumerate(kit.loader(5), 1):
        run.profiler.profile_setup(index)
        kit.train(*model, batch)
    assert run.outline() == steps("forward backward optimizer data", 1, 3)


@pytest.mark.parametrize("first", [0, 5])
def test_the_steps_of_tags_win(kit, model, start, first):
    run = start()
    for index, batch in enumerate(kit.loader(2), first):
        with run.profiler.profile_tag(index, "work"):
            kit.train(*model, batch)
            kit.train(*model, batch)
    assert [line.partition(":")[0] for line in run.outline()] == [str(first), str(first + 1)]


def test_phases_under_other_names_are_left_to_the_script(kit, model, start):
    run = start(start_step=1)
    with xprof_tags.range("job"):
        for step in range(3):
            run.profiler.profile_setup(step)
            with xprof_tags.range("fwd"), kit.recording():
                loss = kit.loss(model[0](kit.tensor()))
            loss.backward()
            with xprof_tags.range("opt.step"):
                kit.step(model[1])
    assert run.outline() == steps("fwd backward opt.step", 1, 3)


def test_a_range_around_several_phases_gets_them(kit, model, start):
    run = start()
    with xprof_tags.range("job"):
        for step in range(2):
            run.profiler.profile_setup(step)
            with xprof_tags.range("learn"):
                kit.train(*model, kit.tensor())
    later = "job/learn/backward job/learn/optimizer"
    assert run.outline() == [
        "job",
        f"0: job/learn {later}",
        f"1: job/learn job/learn/forward {later}",
    ]


def test_a_new_pass_of_the_script_turns_tagging_on_again(kit, model, start):
    run = start(start_step=1, stop_step=2)
    for step in [0, 1, 2, 3] * 2:
        run.profiler.profile_setup(step)
        kit.train(*model, kit.tensor())
    assert run.outline() == ["1: forward backward optimizer"] * 2
