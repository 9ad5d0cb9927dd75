"""`bench.compare`, with a fake clock that the cases advance."""

import pstats

import pytest

from xprof_tags import bench


@pytest.fixture
def make_case(monkeypatch):
    """Makes a case that takes the given nanoseconds, except that its first call takes a second."""
    now, calls = [0], []
    monkeypatch.setattr(bench.time, "perf_counter_ns", lambda: now[0])

    def make(ns):
        def case():
            now[0] += ns if ns in calls else 10**9
            calls.append(ns)

        case.calls = calls
        return case

    return make


def test_it_warms_up_sizes_its_loops_and_interleaves(make_case):
    quick, slow = make_case(1_000_000), make_case(5_000_000)
    result = bench.compare({"quick": quick, "slow": slow}, rounds=4, backend="nvtx")
    assert result["quick"] == ("quick", 1e6, 1e6, 1e6, 0, 1, 20, None)
    assert (result["slow"].ratio, result["slow"].loops) == (5, 4)
    first, second = [1_000_000] * 20, [5_000_000] * 4
    assert quick.calls[-96:] == (first + second + second + first) * 2
    assert str(result).splitlines()[2].split() == ["slow", "5ms", "5ms", "5ms", "0ns", "5.00"]


def test_it_saves_a_cprofile_of_each_case(make_case):
    result = bench.compare({"a/b": make_case(10**7)}, backend="nvtx", profile_dir="out")
    assert "case" in {key[2] for key in pstats.Stats(result["a/b"].profile).stats}


@pytest.mark.parametrize(
    ("cases", "options", "error"),
    [({}, {}, ValueError), ({"a": 1}, {}, TypeError), ({"a": int}, {"rounds": 1}, ValueError)],
)
def test_bad_arguments(cases, options, error):
    with pytest.raises(error):
        bench.compare(cases, **options)


@pytest.mark.mxnet
def test_it_waits_for_mxnets_engine(monkeypatch):
    import mxnet

    events, real = [], mxnet.nd.waitall
    monkeypatch.setattr(mxnet.nd, "waitall", lambda: (events.append("wait"), real()))
    bench.compare({"a": lambda: events.append(mxnet.nd.ones(1).shape)}, rounds=2)
    assert events[-2:] == [(1,), "wait"]
