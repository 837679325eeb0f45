import gc
import pickle

import ml_dtypes
import numpy as np
import pytest
from support import MiB

import allocdom as ad

STORABLE = [*"?bBhHiIlLqQefdgFDG", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]


def test_identity():
    parent = ad.Domain("parent", limit="1 kB")
    child = parent.child()
    assert (parent.name, parent.parent, parent.limit) == ("parent", None, 1000)
    assert (child.parent, child.limit, child.pool()) == (parent, None, parent.pool())
    assert len({ad.Domain().id for _ in range(50)}) == 50
    assert ad.Domain().pool() is not parent.pool()


@pytest.mark.parametrize("dtype", STORABLE)
def test_every_dtype_is_stored_as_itself(dom, dtype):
    for buffer, value in [(dom.zeros(3, dtype), 0), (dom.ones(3, dtype), 1), (dom.full(3, 1, dtype), 1)]:
        assert buffer.dtype == buffer.numpy().dtype == np.asarray(buffer).dtype == np.dtype(dtype)
        assert buffer.numpy().tolist() == [value] * 3
        assert buffer[1] == value


@pytest.mark.parametrize("dtype", [object, "U3", "M8[s]", [("a", "f8")], ">f8", "nonsense"])
def test_other_dtypes_are_refused(dom, dtype):
    with pytest.raises(TypeError):
        dom.empty(3, dtype)
    assert dom.stats().total_allocations == 0


def test_creation_follows_numpy(dom):
    assert dom.empty(()).shape == ()
    assert dom.empty(np.array([2, 3])).shape == dom.empty([2, np.int8(3)]).shape == (2, 3)
    assert dom.empty((2, 3), order="f").strides == (8, 16)
    assert dom.full((2, 2), [1, 2]).numpy().tolist() == [[1, 2], [1, 2]]
    assert dom.full(2, 7).dtype == np.full(2, 7).dtype
    assert (dom.allocate("1KiB").shape, dom.allocate(0).dtype) == ((1024,), np.uint8)
    for like in (np.ones((2, 3), "f4", order="F"), dom.ones((2, 3), "f4", "F")):
        for made in (dom.empty_like(like), dom.zeros_like(like), dom.ones_like(like), dom.full_like(like, 2)):
            assert (made.shape, made.dtype, made.strides) == ((2, 3), np.float32, (4, 8))
    assert dom.full_like([1, 2], 2.5, float).numpy().tolist() == [2.5, 2.5]


def test_array_takes_any_strides_and_byte_order(dom):
    source = np.arange(24, dtype=">f8").reshape(4, 6)[::-1, ::2]
    buffer = dom.array(source)
    assert buffer.dtype == np.float64 and buffer.c_contiguous
    np.testing.assert_array_equal(buffer.numpy(), source)
    assert dom.array([[1, 2]], "f4").numpy().tolist() == [[1, 2]]
    assert dom.array(buffer, np.int8).numpy().tolist() == source.tolist()
    assert dom.array(3.5).item() == 3.5
    with pytest.raises(ad.ForeignDomainError):
        ad.Domain().array(buffer)
    with pytest.raises(ValueError, match="masked"):
        dom.array(np.ma.array([1, 2], mask=[0, 1]))


def test_random_buffers_match_the_generator(dom):
    shape = (300, 300)
    uniform = dom.uniform(-1, 2, shape, rng=np.random.default_rng(1))
    np.testing.assert_array_equal(uniform.numpy(), np.random.default_rng(1).uniform(-1, 2, shape))
    normal = dom.normal(1, 2, shape, np.float32, 1)
    np.testing.assert_array_equal(normal.numpy(), np.random.default_rng(1).normal(1, 2, shape).astype("f4"))


@pytest.mark.parametrize("alignment", [1, 64, 256, 4096, 2 * MiB])
def test_alignment(alignment):
    dom = ad.Domain(alignment=alignment)
    buffers = [dom.allocate(n) for n in (1, 100, 5000, 3 * MiB)] + [ad.Domain().empty(5, alignment=alignment)]
    assert all(buffer.address % max(alignment, 64) == 0 <= buffer.alignment - alignment for buffer in buffers)


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (ValueError, lambda dom: dom.allocate(-4)),
        (ValueError, lambda dom: dom.allocate(2**64 - 4)),
        (ValueError, lambda dom: dom.empty(2**64)),
        (ValueError, lambda dom: dom.empty((2**32, 2**32))),
        (ValueError, lambda dom: dom.empty((0, 2**62, 2**62))),
        (ValueError, lambda dom: dom.empty((3, -1))),
        (ValueError, lambda dom: dom.empty((1,) * 65)),
        (ValueError, lambda dom: dom.empty(3, alignment=3)),
        (ValueError, lambda dom: dom.empty(3, alignment=4 * MiB)),
        (ValueError, lambda dom: dom.empty(3, order="K")),
        (ValueError, lambda dom: dom.empty(3, kind="disk")),
        (ValueError, lambda dom: dom.empty(3, device=1)),
        (ValueError, lambda dom: dom.child(limit={"disk": 1})),
        (ValueError, lambda dom: dom.normal(0, -1, 3)),
        (ValueError, lambda dom: dom.full(3, [1, 2])),
        (ValueError, lambda dom: dom.array([[1], [1, 2]])),
        (TypeError, lambda dom: dom.empty(2.5)),
        (TypeError, lambda dom: dom.empty("3")),
        (TypeError, lambda dom: dom.array(["a"])),
        (TypeError, lambda dom: dom.uniform(0, 1, 3, int)),
        (TypeError, lambda dom: dom.child(5)),
        (TypeError, lambda dom: ad.Buffer()),
        (ad.OutOfMemoryError, lambda dom: dom.allocate(2**55)),
    ],
)
def test_bad_input_changes_nothing(dom, error, call):
    before = dom.stats(), dom.pool().stats()
    with pytest.raises(error):
        call(dom)
    assert (dom.stats(), dom.pool().stats()) == before


def test_a_limit_counts_what_is_live_and_not_what_is_cached():
    dom = ad.Domain(limit="10 MB")
    dom.allocate("5MB")
    kept = dom.allocate("8MB")
    dom.adopt(np.zeros(MiB))
    with pytest.raises(ad.OutOfMemoryError) as caught:
        dom.allocate(2_000_001)
    assert (caught.value.requested, caught.value.in_use, caught.value.limit) == (2_000_001, kept.nbytes, 10**7)
    assert dom.allocate("2MB").nbytes == 2_000_000


def test_children_count_against_every_ancestor():
    root = ad.Domain("root", limit=1000)
    middle = root.child("middle")
    leaf = middle.child("leaf", limit={"HOST": 800})
    kept = [root.allocate(400), leaf.allocate(500)]
    assert [domain.stats().in_use for domain in (root, middle, leaf)] == [900, 500, 500]
    with pytest.raises(ad.OutOfMemoryError, match=r"'root'.*'leaf'") as caught:
        leaf.allocate(200)
    assert caught.value.domain is root
    kept[0].free()
    with pytest.raises(ad.OutOfMemoryError, match="host memory") as caught:
        leaf.allocate(301)
    assert (caught.value.domain, caught.value.limit, leaf.limit) == (leaf, 800, {"host": 800})
    assert [domain.stats().in_use for domain in (root, middle, leaf)] == [500, 500, 500]


def test_nesting_has_a_limit(dom):
    with pytest.raises(ValueError, match="256 deep"):
        for _ in range(1000):
            dom = dom.child()


def test_statistics(dom):
    kept = dom.allocate(100)
    dom.allocate(50)
    with kept.read(), pytest.raises(ad.MappedError), kept.write():
        pass
    kept.fill(1)
    stats = dom.stats()
    assert stats.as_dict() == {
        "in_use": 100, "peak": 150, "limit": None, "live_allocations": 1, "total_allocations": 2,
        "reads": 1, "writes": 1, "refusals": 1, "by_kind": {"host": 100},
        "set_aside": 0, "waiting": 0, "limit_refusals": 0,
    }  # fmt: skip
    assert pickle.loads(pickle.dumps(stats)) == stats
    assert "in_use=100 B" in repr(stats)
    with pytest.raises(AttributeError):
        stats.in_use = 0
    dom.reset_peak()
    assert (stats.peak, dom.stats().peak) == (150, 100)


def test_buffers_outlive_their_domain():
    buffer = ad.Domain("gone").child().full(1000, 3.0)
    gc.collect()
    assert buffer.numpy().sum() == 3000
    assert buffer.domain.parent.name == "gone"
