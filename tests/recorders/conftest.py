import pytest

from support import NEEDS_GPU, lacks_a_driver


@pytest.fixture
def profilable(kit, backend):
    if lacks_a_driver(backend):
        pytest.skip(NEEDS_GPU)
    return kit
