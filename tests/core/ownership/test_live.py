import time

import numpy as np
import pytest

import allocdom as ad


def test_live_lists_sizes_ages_and_holders(dom, manual):
    old = dom.zeros(10)
    time.sleep(0.05)
    young, foreign = dom.child("inner").allocate(5), dom.adopt(bytearray(3))
    young.fill(1, stream=manual)
    with old.read():
        first, second, third = dom.live()
    assert first[:5] == (old.allocation_id, 80, "host", 0, "test") and first.site is None
    assert first.age >= second.age + 0.04 and second.age < 1
    assert first.holders == ("1 buffer", "1 array", "a guard (reading)")
    assert (second.domain, second.holders) == ("inner", ("1 buffer", "stream 'manual' (writing)"))
    assert third.adopted and third.id == foreign.allocation_id and "held by 1 buffer" in str(third)
    assert [each.id for each in young.domain.live()] == [young.allocation_id]
    manual.complete()


def test_running_out_says_who_holds_the_most():
    root = ad.Domain("root", limit=1000, debug=True)
    kept = [root.child("small").allocate(100), root.child("greedy").allocate(800)]
    with pytest.raises(ad.OutOfMemoryError, match=r"'root' refused.*800 B by 'greedy' at .*test_live.py:\d+") as caught:
        root.allocate(200)
    assert [(name, nbytes) for name, _, nbytes in caught.value.holders] == [("greedy", 800), ("small", kept[0].nbytes)]


def test_summary():
    root = ad.Domain("<b>root</b>", limit="1MiB")
    kept = [root.child(f"request {i}").allocate(1024 * i) for i in range(1, 26)]
    text, page = str(ad.summary(root)), ad.summary(root)._repr_html_()
    lines = text.splitlines()
    assert lines[1].split() == ["<b>root</b>", "325", "KiB", "325", "KiB", "1", "MiB", str(len(kept)), "0"]
    assert lines[2].startswith("  request 25") and "(5 more)" in text and "<b>root</b>: host" in text
    assert "&lt;b&gt;root" in page and "<b>" not in page
    assert "<b>root</b>" in str(ad.summary())


def test_statistics_read_at_a_glance(dom):
    with dom.numpy_allocator():
        kept = np.empty(1 << 17)
    assert f"domain: {kept.nbytes >> 20} MiB in use (host 1 MiB), peak 1 MiB, no limit" in str(dom.stats())
    assert "2 MiB reserved" in str(dom.pool().stats())
