import csv
import gzip
import random
import resource
import statistics

import numpy as np
import pytest
from support import DATA, MiB, resident_bytes, run_script, unsanitized

import allocdom as ad


@pytest.mark.parametrize("length", [1, 1000, 100_000, 5 * MiB])
def test_zeros_in_a_reused_block(dom, length):
    address = dom.full(length, 7, np.uint8).address
    zeros = dom.zeros(length, np.uint8)
    assert length < MiB or zeros.address == address
    assert not zeros.numpy().any()


@unsanitized
def test_zeros_over_used_and_fresh_pages(dom):
    dom.full(40 * MiB, 7, np.uint8)
    before = resident_bytes()
    zeros = dom.zeros(400 * MiB, np.uint8)
    assert resident_bytes() - before < 20 * MiB
    with zeros.read() as x:
        assert not x[: 64 * MiB].any()


@unsanitized
@pytest.mark.parametrize(("count", "length"), [(1, 400 * MiB), (40, 10 * MiB + 8), (1000, 400_000)])
@pytest.mark.parametrize("from_numpy", [False, True])
def test_zeros_that_are_never_written_take_no_memory(dom, count, length, from_numpy):
    before = resident_bytes()
    with dom.numpy_allocator():
        for turn in range(4):
            blocks = [(np if from_numpy else dom).zeros(length, np.uint8) for _ in range(count)]
            if turn == 2:
                assert not any(np.asarray(block).any() for block in blocks)
            assert resident_bytes() - before < 20 * MiB
            del blocks


@pytest.mark.parametrize("length", [200_001, 9 * MiB + 5])
def test_zeros_after_scattered_writes(dom, length):
    rng, neighbour = np.random.default_rng(0), dom.full(777, 7, np.uint8)
    for _ in range(30):
        with dom.zeros(length, np.uint8).write() as x:
            assert not x.any()
            x[rng.choice([0, -1, *rng.integers(length, size=4)], 2)] = 1
        del x
    assert (neighbour.numpy() == 7).all()


@unsanitized
def test_a_loop_that_writes_its_zeros_keeps_its_pages(dom):
    def faults_of_a_turn():
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        dom.zeros(40 * MiB, np.uint8)[20 * MiB :].fill(1)
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    assert min([faults_of_a_turn() for _ in range(6)][2:]) == 0


def test_neighbours_merge_and_the_best_gap_is_used(dom):
    dom.pool().reserve(64 * MiB)
    blocks = [dom.allocate(MiB) for _ in range(8)]
    addresses = [block.address for block in blocks]
    for index in (0, 1, 2, 4, 5):
        blocks[index].free()
    two, three = dom.allocate(2 * MiB), dom.allocate(3 * MiB)
    assert (two.address, three.address) == (addresses[4], addresses[0])
    assert dom.pool().stats().misses == 0


def test_a_wider_gap_that_has_its_pages_goes_before_one_that_has_none():
    dom = ad.Domain()
    dom.pool().reserve("200MiB")
    narrow, fence, wide, end = (dom.allocate(size * MiB) for size in (20, 4, 40, 4))
    narrow.free()
    dom.trim()
    address, misses = wide.address, dom.pool().stats().misses
    wide.free()
    assert dom.allocate(20 * MiB).address == address and dom.pool().stats().misses == misses
    assert fence.address < address < end.address


def test_large_blocks_start_in_different_cache_sets(dom):
    dom.pool().reserve(64 * MiB)
    blocks = [dom.allocate(4 * MiB) for _ in range(8)]
    assert len({block.address % 4096 for block in blocks}) == 8


def test_statistics_add_up(dom):
    kept = [dom.allocate(n) for n in (MiB // 2, 1000, MiB // 2)]
    kept[1].free()
    stats = dom.pool().stats()
    assert (stats.in_use, stats.peak_in_use, stats.reserved) == (MiB, MiB + 1000, 2 * MiB)
    assert (stats.cached, stats.pending, stats.hits, stats.misses) == (MiB, 0, 2, 1)
    assert MiB - 4096 < stats.largest_free < MiB
    assert 0 < stats.fragmentation < 0.01


@unsanitized
def test_trim_lowers_resident_memory(dom):
    kept = dom.full(1000, 5)
    dom.ones(200 * MiB, np.uint8)
    before = resident_bytes()
    assert dom.trim() >= 200 * MiB
    assert before - resident_bytes() > 190 * MiB
    assert dom.pool().stats().reserved < MiB // 4
    assert (kept.numpy() == 5).all()


@unsanitized
def test_a_dropped_domain_gives_its_memory_back():
    dom = ad.Domain()
    dom.ones(100 * MiB, np.uint8)
    before = resident_bytes()
    del dom
    assert before - resident_bytes() > 90 * MiB


def test_max_cached(dom):
    pool = dom.pool()
    assert (pool.max_cached, pool.decay) == (1 << 30, 10)
    pool.max_cached = "8MiB"
    dom.allocate(100 * MiB)
    assert 0 < pool.stats().cached <= 8 * MiB
    pool.max_cached = 0
    assert pool.stats().reserved == 0


def test_reserved_memory_stays_until_trimmed(dom):
    pool = dom.pool()
    pool.reserve("20MiB")
    pool.decay = 0
    assert pool.stats().reserved >= 20 * MiB
    pool.trim()
    assert pool.stats().reserved == 0


@pytest.mark.parametrize(("name", "value"), [("decay", -1), ("decay", np.nan), ("max_cached", -1)])
def test_bad_settings(dom, name, value):
    with pytest.raises(ValueError, match=name):
        setattr(dom.pool(), name, value)


def test_idle_granules_go_back_rather_than_raise_the_peak(dom):
    blocks = [dom.allocate(20 * MiB) for _ in range(20)]
    del blocks[::2]
    blocks += [dom.allocate(50 * MiB) for _ in range(4)]
    assert dom.pool().stats().peak_reserved < 1.1 * dom.stats().peak


@pytest.mark.parametrize("seed", range(10))
def test_a_steady_loop_makes_no_system_call(dom, seed):
    def iteration():
        rng, live = random.Random(seed), {}
        for _ in range(60):
            live[rng.randrange(8)] = dom.allocate(int(2 ** rng.uniform(6, 26)))
        stats = dom.pool().stats()
        return stats.misses, stats.reserved

    assert len(set([iteration() for _ in range(25)][5:])) == 1


@unsanitized
def test_hundreds_of_domains_under_an_address_space_limit():
    output = run_script("""
        import resource
        limit = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE") + (2 << 30)
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        small = [ad.Domain().ones(1000) for _ in range(400)]
        first, second = ad.Domain(), ad.Domain()
        first.allocate("900MiB")
        second.allocate("900MiB")  # fits only if the first's cache goes back
        try:
            second.allocate("4GiB")
        except ad.OutOfMemoryError as error:
            print(first.pool().stats().reserved, error.limit, error.in_use)
    """)
    assert output == "0 None 0"


@pytest.mark.skipif(not (DATA / "traces").is_dir(), reason="no trace data")
@unsanitized
def test_waste_on_recorded_traces():
    ratios = []
    for path in (DATA / "traces").glob("*.csv.gz"):
        dom, live = ad.Domain(), {}
        with gzip.open(path, "rt") as lines:
            for row in csv.DictReader(lines):
                live[row["id"]] = dom.allocate(int(row["nbytes"])) if row["op"] == "a" else None
        ratios.append(dom.pool().stats().peak_reserved / dom.stats().peak)
    assert statistics.geometric_mean(ratios) <= 1.03
