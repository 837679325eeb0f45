import contextlib
import gc

import pytest
from support import LONG, VARIANTS

import allocdom as ad
from allocdom._core.memory.pool import check_all_pools
from allocdom._core.ownership.live import count_live_allocations
from allocdom._cpu.variants import use_variant

with contextlib.suppress(ImportError):  # The GPU tests run without Hypothesis.
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded",
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=3000 if LONG else 100,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_leaks():
    before = count_live_allocations()
    yield
    # Caught exceptions form cycles. Without the GIL, each pass frees one more level of another thread's objects.
    for _ in range(4):
        if count_live_allocations() > before:
            gc.collect()
    assert count_live_allocations() <= before, "the test leaked allocations"
    check_all_pools()


@pytest.fixture
def dom():
    return ad.Domain("test")


@pytest.fixture
def manual():
    return ad.testing.ManualStream("manual")


@pytest.fixture(params=VARIANTS)
def variant(request):
    chosen = ad.simd_variant()
    use_variant(request.param)
    yield request.param
    use_variant(chosen)
