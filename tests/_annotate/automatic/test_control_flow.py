"""The loops that are found in bytecode. They run on each Python, whose bytecode differs."""

from itertools import pairwise

from xprof_tags._annotate.automatic.call_sites import Sites


def follow(program):
    """For each call that a program makes, the loops around it and how many haven't turned."""
    sites, seen = Sites(), []
    program(lambda: seen.append(sites.here()))
    outer = len(sites.here().loops)  # pytest's own
    turns = [site.count_same_turns(before) for before, site in pairwise(seen)]
    return [len(site.loops) - outer for site in seen], [count - outer for count in turns]


def test_nested_loops():
    def program(call):
        call()
        for _ in range(2):
            call()
            for _ in range(2):
                call()
        call()

    assert follow(program) == ([0, 1, 2, 2, 1, 2, 2, 0], [0, 1, 1, 0, 1, 1, 0])


def test_two_branches_are_two_turns():
    def program(call):
        for turn in range(2):
            if turn == 0:
                call()
            else:
                call()

    assert follow(program) == ([1, 1], [0])


def test_a_handler_is_in_its_loop_and_is_no_loop_itself():
    def program(call):
        try:
            raise KeyError
        except KeyError:
            call()
        call()
        turn = 0
        while turn < 2:
            turn += 1
            try:
                raise KeyError
            except KeyError:
                call()
            call()

    assert follow(program) == ([0, 0, 1, 1, 1, 1], [0, 0, 1, 0, 1])


def test_calls_keep_their_order_once_python_has_specialised_them():
    def program(call):
        def items():
            while True:
                yield call()

        source = items()
        for _ in range(50):
            next(source)
            call()

    assert follow(program)[1] == [1, 0] * 49 + [1]
