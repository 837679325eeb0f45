import importlib.util

import pytest
from support import run_python, run_script

PROGRAM = """
import numpy as np
from distributed import Client, LocalCluster
import allocdom as ad
from allocdom.interop.dask import DomainPlugin, gather_stats, worker_domain

def make():
    return worker_domain().full(1000, 2.0)

def use(buffer):
    return (buffer + worker_domain().ones(1000)).to(domain=worker_domain())

if __name__ == "__main__":
    cluster = LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0", silence_logs=50)
    with cluster, Client(cluster) as client:
        client.register_plugin(DomainPlugin(limit="10MB"))
        first, second = sorted(gather_stats(client))
        array = client.submit(np.ones, 100_000, workers=[first])
        array.result()
        assert [stats.in_use // 1000 for _, stats in sorted(gather_stats(client).items())] == [800, 0]
        refusal = client.submit(np.ones, 10**7).exception()
        assert isinstance(refusal, ad.OutOfMemoryError) and refusal.limit == 10**7 and "worker" in str(refusal)
        result = client.submit(use, client.submit(make, workers=[first]), workers=[second]).result()
        assert isinstance(result, ad.Buffer) and result[0] == 3
        print("done")
"""

RESERVATIONS = """
import time
import dask
import numpy as np
from distributed import Client, LocalCluster
import allocdom as ad
from allocdom.interop.dask import DomainPlugin, gather_stats, worker_domain

def work(value):
    scratch = np.full(500_000, value, float)
    time.sleep(0.02)
    return scratch[:200_000].copy()

def reserve_and_work(value):
    with worker_domain().reservation("6MB"):
        return work(value)

if __name__ == "__main__":
    cluster = LocalCluster(
        n_workers=1, threads_per_worker=4, memory_limit="2GB", host="127.0.0.1", dashboard_address="127.0.0.1:0",
        silence_logs=50,
    )
    with cluster, Client(cluster) as client:
        client.register_plugin(DomainPlugin(limit="0.65%"))
        # Four at once would pass the limit, and so would the results alone.
        inside = client.map(reserve_and_work, range(12))
        with dask.annotate(reservation="6MB"):
            annotated = client.map(work, range(12))
        assert [result[-1] for result in client.gather(inside + annotated)] == 2 * list(range(12))
        (stats,) = gather_stats(client).values()
        assert 5_600_000 <= stats.peak <= stats.limit == 13_000_000 and stats[-3:] == (0, 0, 0)
        for size, error in [("1MB", ad.OutOfMemoryError), ("1GB", ad.OutOfMemoryError), ("lots", ValueError)]:
            with dask.annotate(reservation=size):
                assert type(client.submit(work, 0, pure=False).exception()) is error
        print("done")
"""


@pytest.mark.skipif(not importlib.util.find_spec("distributed"), reason="Dask is not installed")
@pytest.mark.parametrize("program", [PROGRAM, RESERVATIONS], ids=["domains", "reservations"])
def test_on_a_local_cluster(tmp_path, program):
    (tmp_path / "program.py").write_text(program)
    assert run_python(tmp_path / "program.py").stdout == "done\n"


@pytest.mark.skipif(not importlib.util.find_spec("distributed"), reason="Dask is not installed")
def test_spilling_ends_when_dask_holds_nothing_more(tmp_path):
    code = f"""
        from types import SimpleNamespace
        from distributed.spill import SpillBuffer
        from allocdom.interop.dask import _spill_for_waiters

        domain, data = ad.Domain(limit=100), SpillBuffer({str(tmp_path)!r}, target=10**6)
        data["result"] = 1
        with domain.charge(100):
            threading.Thread(target=lambda: domain.reservation(1).__enter__()).start()
            while not domain.stats().waiting:
                time.sleep(0.001)
            _spill_for_waiters(SimpleNamespace(data=data), domain)
        print(*data.slow)
    """
    assert run_script(code) == "result"
