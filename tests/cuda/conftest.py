import pytest
from gpu import doubles

from allocdom import cuda
from allocdom._core.memory.pool import collect_pending_work


@pytest.fixture(autouse=True)
def no_misuse_of_the_driver():
    yield
    collect_pending_work()
    if doubles:
        assert doubles.take_violations() == ""
        assert doubles.driver.double_context_depth() == 0


@pytest.fixture
def stream():
    with cuda.Stream() as stream:
        yield stream
