"""What the library says when the `nvtx` package can't serve."""

import sys
from types import ModuleType

import pytest

from support import profiler_on
from xprof_tags._nvtx import fallbacks


@pytest.mark.parametrize(
    ("module", "advice"),
    [
        (None, "Install it with `pip install nvtx`"),
        (ModuleType("nvtx"), "Upgrade it with `pip install -U nvtx`"),  # 0.2.10 has no `Domain`.
    ],
)
def test_a_missing_package_and_an_old_one_get_different_advice(module, advice, monkeypatch, said):
    monkeypatch.setenv("NVTX_INJECTION64_PATH", "a tool")
    monkeypatch.setitem(sys.modules, "nvtx", module)
    fallbacks.domain.cache_clear()
    with profiler_on() as prof, prof.range("x"):
        pass
    assert len(said("the nvtx package can't be used")) == len(said(advice)) == 1
