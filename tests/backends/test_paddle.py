"""What only the Paddle backend does."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from xprof_tags import Profiler, analysis

pytestmark = pytest.mark.paddle


def test_paddles_own_launcher_gives_the_rank(monkeypatch):
    variables = {"RANK": 1, "WORLD_SIZE": 2, "PADDLE_TRAINER_ID": 11, "PADDLE_TRAINERS_NUM": 16}
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    with Profiler(enabled=True, backend="paddle") as prof, prof.range("x"):
        pass
    report = analysis.load("xprof_out")
    assert (report["ranks"][0]["rank"], "16 ranks" in report["warnings"][0]) == (11, True)


@pytest.mark.parametrize(("gpu", "is_timed"), [(0, True), (1, False)])
def test_another_thread_records_no_event_on_the_wrong_gpu(monkeypatch, gpu, is_timed):
    """The simulated GPU can't reach Paddle, so its choice of a device is made up here."""
    from xprof_tags_paddle import device

    monkeypatch.setattr(device, "in_use", lambda: [gpu])
    monkeypatch.setattr(device.paddle, "get_device", lambda: f"gpu:{gpu}")
    monkeypatch.setattr(device.paddle.device, "current_stream", lambda: "stream")
    timer = device.EventTimer()
    assert timer.current_stream() == (gpu, "stream")
    with ThreadPoolExecutor(1) as pool:
        assert (pool.submit(timer.current_stream).result() is not None) == is_timed
