"""What tracing and debugging cost."""

import tempfile
import time
import timeit
from pathlib import Path

import allocdom as ad
from allocdom import report


def _allocation_seconds(domain):
    return min(timeit.repeat("dom.allocate(64)", globals={"dom": domain}, number=100_000, repeat=5)) / 100_000


def costs():
    plain = _allocation_seconds(ad.Domain())
    print(
        f"allocate and drop in a debug domain: {_allocation_seconds(ad.Domain(debug=True)) * 1e9:.0f} ns, target 3000"
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "benchmark.trace"
        for sites in (False, True):
            with ad.trace(path, sites=sites):
                extra = (_allocation_seconds(ad.Domain()) - plain) / 2
            print(f"a traced event, sites={sites}: {extra * 1e9:.0f} ns, target 1000")
        start = time.perf_counter()
        try:
            report.write_report(path, path.with_suffix(".html"))
        except ImportError as error:
            print(error)
        else:
            print(f"a report of a million events: {time.perf_counter() - start:.1f} s")
