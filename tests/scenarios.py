"""The contract: annotated programs, and the timeline that each gives on every backend.

Run as a script, it plays them all for nsys, and notes when each one began and ended.
"""

import asyncio
import contextlib
import json
import sys
import threading
import time
from pathlib import Path

import xprof_tags
from xprof_tags import Profiler, colors

SCENARIOS = {}


def gives(*lines):
    def register(function):
        SCENARIOS[function.__name__] = (function, list(lines))
        return function

    return register


def loop(prof, steps):
    answers = []
    for step in steps:
        answers.append(prof.profile_setup(step))
        with prof.profile_tag(step, "work"):
            pass
    return answers


def worked(*steps):
    return ["<window>", *(line for n in steps for line in (f"<step {n}>", f"Iter-{n}-work"))]


@gives(
    "<window>",
    *(
        line
        for step in (11, 12)
        for line in (
            f"<step {step}>",
            "data",
            f"Iter-{step}-forward #FF268BD2",
            f"Iter-{step}-forward/loss #FF2AA198",
            f"Iter-{step}-backward #FFD33682",
            f"Iter-{step}-optimizer #FF859900",
        )
    ),
)
def real_training(make):
    from xprof_tags.cli.demo import training

    prof = make(start_step=11, stop_step=13)
    losses = training.train(training.make_model(prof.backend), prof)
    assert len(losses) == 60
    assert sum(losses[-5:]) < sum(losses[:5])


@gives(
    "<window>",
    "<step 0>",
    "Iter-0-a",
    "Iter-0-a/b #FFFF0000",
    "Iter-0-a/b/c",
    "Iter-0-a/b/c/d #FF123456",
    "Iter-0-a/!plain",
    "Iter-0-a/!tinted #FF6C71C4",
    "~span",
    "~tinted span #FF0000FF",
    "Iter-0-pushed #FFB58900",
)
def every_call_and_colour(make):
    prof = make()
    prof.profile_setup(0)
    with prof.profile_tag(0, "a"):
        with prof.range("b", colors.RED):
            prof.range_push("c")
            with xprof_tags.range("d", "#123456"):
                pass
            xprof_tags.range_pop()
        prof.mark("plain")
        prof.mark("tinted", " violet ")
    first, second = prof.range_start("span"), prof.range_start("tinted span", colors.BLUE)
    ender = threading.Thread(target=prof.range_end, args=(first,))
    ender.start()
    ender.join()
    prof.range_end(second)
    prof.profile_tag_push(0, "pushed", colors.YELLOW)
    prof.profile_tag_pop()


@gives(*worked(0, 1))
def a_jump_over_the_stop(make):
    assert loop(make(stop_step=3), [0, 1, 5, 6]) == [False, False, True, False]


@gives(*worked(3, 4))
def a_resume_before_the_window(make):
    assert loop(make(start_step=3, stop_step=5), [2, 3, 4, 5]) == [False, False, False, True]


@gives(*worked(4))
def a_resume_inside_the_window(make):
    assert loop(make(start_step=3, stop_step=5), [4, 5]) == [False, True]


@gives()
def a_resume_after_the_window(make):
    assert loop(make(start_step=3, stop_step=5), [5, 6]) == [False, False]


@gives("<window>", "<step 1>", "Iter-1-work", "Iter-1-work")
def a_repeated_step(make):
    assert loop(make(start_step=1, stop_step=2), [1, 1, 2, 2]) == [False, False, True, False]


@gives(*worked(1), *worked(1))
def a_second_pass(make):
    assert loop(make(start_step=1, stop_step=2), [0, 1, 2] * 2) == [False, False, True] * 2


@gives("<window>", "<step 0>", "data", "open", "open/body")
def a_break_and_closing_twice(make):
    prof = make(stop_step=9)
    for _ in prof.steps("abc"):
        prof.range_push("open")
        with prof.range("body"):
            break
    prof.close()
    prof.close()
    prof.range_pop()
    with prof.range("too late"):
        assert not prof.active


@gives(*["<window>", "<step 1>", "Iter-2-work", "<step 2>", "Iter-3-work"] * 2)
def a_new_profiler_each_epoch(make):
    """As DeepLearningExamples' ResNet-50 calls it, leaving the loop inside the window."""
    for _ in range(2):
        prof, index = make(start_step=1, stop_step=9), 0
        while index < 3:
            assert not prof.profile_setup(index)
            index += 1
            with prof.profile_tag(index, "work"):
                pass


@gives(*worked(2, 3))
def tags_alone(make):
    prof = make(start_step=2, stop_step=4)
    for step in range(6):
        with prof.profile_tag(step, "work"):
            pass


@gives(*worked(2), *worked(4))
def by_hand(make):
    prof = make(start_step="manual")
    loop(prof, [0, 1])
    prof.start()
    loop(prof, [2])
    prof.stop()
    loop(prof, [3])
    prof.profile_setup(4)
    prof.start()
    loop(prof, [4])


@gives("<window>", "outer", "outer/lost its pop", "after")
def an_exception(make):
    prof = make()
    with contextlib.suppress(KeyError), prof.range("outer"):
        prof.range_push("lost its pop")
        raise KeyError
    prof.range_pop()  # stray
    with prof.range("after"):
        pass


@gives("<window>", "<step 1>", "begun inside", "<window>", "<step 1>", "next")
def ranges_across_the_edges(make):
    prof = make(start_step=1, stop_step=2)
    prof.profile_setup(0)
    prof.range_push("begun outside")
    prof.profile_setup(1)
    with prof.range("begun inside"):
        prof.profile_setup(2)
    prof.profile_setup(1)
    prof.range_pop()
    with prof.range("next"):
        pass


NAMES = {
    "conv{name=a}": "conv{name=a}",
    'say "%s" \\': 'say "%s" \\',
    "卷积 é": "卷积 é",
    "nul\0here": "nul\\x00here",
    "lone\ud800": "lone\\ud800",
    7: "7",
    b"bytes": "bytes",
    None: "(unnamed)",
}


@gives("<window>", *(f"{name}{color}" for name in NAMES.values() for color in ("", " #FFFF0000")))
def any_name(make):
    prof = make()
    for name in NAMES:
        for color in (None, "red"):
            with prof.range(name, color):
                pass


@gives("<window>", "~short", "~long")
def two_tasks(make):
    prof = make()

    async def task(name, seconds):
        async with prof.range(name):
            await asyncio.sleep(seconds)

    async def both():
        await asyncio.gather(task("short", 0.05), task("long", 0.2))

    asyncio.run(both())


def check_two_tasks(events):
    """The short task begins and ends first. On one stack, the two would swap their ends."""
    short, long = (event for event in events if event.name in ("short", "long"))
    assert short.start < long.start < short.end < long.end
    assert short.ms >= 49
    assert long.ms >= 199


def play(name, **shared):
    made = []

    def make(**settings):
        made.append(Profiler(enabled=True, **shared, **settings))
        return made[-1]

    SCENARIOS[name][0](make)
    made[-1].close()


if __name__ == "__main__":
    spans = {}
    for scenario in SCENARIOS:
        began = time.time_ns()
        time.sleep(0.02)
        play(scenario)  # the backend comes from the environment
        time.sleep(0.02)
        spans[scenario] = (began, time.time_ns())
    Path(sys.argv[1]).write_text(json.dumps(spans))
