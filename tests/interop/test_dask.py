import importlib.util

import pytest
from support import run_python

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
        assert isinstance(client.submit(np.ones, 10**7).exception(), MemoryError)
        result = client.submit(use, client.submit(make, workers=[first]), workers=[second]).result()
        assert isinstance(result, ad.Buffer) and result[0] == 3
        print("done")
"""


@pytest.mark.skipif(not importlib.util.find_spec("distributed"), reason="Dask is not installed")
def test_on_a_local_cluster(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    assert run_python(tmp_path / "program.py").stdout == "done\n"
