"""Free pages between live blocks go back, so that resident memory follows the budget."""

import random
import resource

import numpy as np
import pytest
from support import MiB, resident_bytes, run_script, unsanitized

import allocdom as ad

LIMIT = 128 * MiB


def scatter(dom, nbytes, step):
    """Fills the limit with arrays, and keeps some."""
    return [dom.full(nbytes, 7, np.uint8) for _ in range((LIMIT - dom.stats().in_use) // nbytes)][::step]


@unsanitized
@pytest.mark.parametrize(("nbytes", "step"), [(32768, 32), (16384, 2), (16384, 3), (100_000, 5), (MiB + 1, 2)])
@pytest.mark.parametrize("limited", ["root", "child", "kind"])
def test_a_domain_at_its_limit_stays_near_it(nbytes, step, limited):
    dom = ad.Domain(limit={"root": LIMIT, "kind": {"host": LIMIT}}.get(limited))
    dom = dom.child(limit=LIMIT) if limited == "child" else dom
    start = resident_bytes()
    for _ in range(3):  # Memory that is wanted again may raise the peak, but not past the limit.
        kept = scatter(dom, nbytes, step)
        large = dom.ones(LIMIT - dom.stats().in_use, np.uint8)
        assert resident_bytes() - start < 1.15 * LIMIT + 16 * MiB
        assert all((buf.numpy() == 7).all() for buf in kept)
        del kept, large
    assert dom.pool().stats().peak_reserved < 1.15 * LIMIT + 16 * MiB


def test_free_pages_go_back_rather_than_double_the_peak(dom):
    kept = scatter(dom, 32768, 32)
    kept.append(dom.allocate(LIMIT - dom.stats().in_use))
    assert dom.pool().stats().peak_reserved < 1.15 * LIMIT + 16 * MiB


@unsanitized
@pytest.mark.parametrize(("nbytes", "step"), [(32768, 32), (16384, 2), (50_000, 3)])
def test_trim_gives_back_the_pages_between_survivors(dom, nbytes, step):
    start = resident_bytes()
    kept = scatter(dom, nbytes, step)
    reserved, given_back = dom.pool().stats().reserved, dom.trim()
    stats = dom.pool().stats()
    assert stats.reserved == reserved - given_back < 1.5 * stats.in_use
    assert resident_bytes() - start < 1.5 * stats.in_use + 8 * MiB
    assert all((buf.numpy() == 7).all() for buf in kept)


@unsanitized
def test_a_loop_that_fits_its_limit_keeps_its_pages():
    def faults_of_a_turn():
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        for nbytes in (40 * MiB, 300_000, 5 * MiB):
            [dom.ones(nbytes, np.uint8) for _ in range(LIMIT // nbytes)]
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    dom = ad.Domain(limit=LIMIT)
    assert min([faults_of_a_turn() for _ in range(5)][2:]) < 10


@pytest.mark.parametrize("seed", range(4))
def test_holes_never_lie_under_live_blocks(seed):
    rng, live, dom = random.Random(seed), {}, ad.Domain(limit="48MiB")
    dom.pool().max_cached = rng.choice([0, MiB, 1 << 30])
    for turn in range(1500):
        key, length = rng.randrange(150), int(2 ** rng.uniform(4, 20))
        if key in live:
            assert (live.pop(key).numpy() == key).all()
        else:
            live[key] = dom.zeros(length, np.uint8, alignment=rng.choice([64, 64, 8192]))
            assert not live[key].numpy().any()
            live[key].fill(key)
        if turn % 200 == 0:
            dom.trim()
            dom.pool().check()


@unsanitized
@pytest.mark.parametrize("maker", ["dom.empty", "np.empty"])
def test_records_go_back(maker):
    output = run_script(f"""
        resident = lambda: int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20
        dom, start = ad.Domain(), resident()
        with dom.numpy_allocator():
            live = [{maker}(2) for _ in range(1_000_000)]
        del live[::2]  # leaves a gap, with a record of its own, between any two blocks
        del live
        dom.trim()
        print(resident() - start)
    """)
    assert int(output) < 16
