import contextlib
import http.client
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import ROOT, run_python

MATRIX = "%%MatrixMarket matrix coordinate real symmetric\n2 2 3\n1 1 {}\n2 1 2\n2 2 3\n"


def test_demo(tmp_path):
    (tmp_path / "good.mtx").write_text(MATRIX.format(4))
    output = run_python("examples/demo.py", tmp_path).stdout
    residuals = [float(residual) for residual in re.findall(r"residual (\S+)", output)]
    assert len(residuals) == 2 and max(residuals) < 1e-15
    assert all(word in output for word in ("ForeignDomainError", "BusyError", "reserved (peak"))


def test_demo_names_what_is_wrong_with_a_file(tmp_path):
    (tmp_path / "indefinite.mtx").write_text(MATRIX.format(-4))
    (tmp_path / "lopsided.mtx").write_text(MATRIX.format(4).replace("symmetric", "general"))
    result = run_python("examples/demo.py", tmp_path, tmp_path / "missing.mtx", check=False)
    assert result.returncode == 1
    assert re.search(r"indefinite.*not positive definite.*\n.*lopsided.*not symmetric\n.*missing", result.stderr)


def test_kalman_tracker():
    output = run_python("examples/kalman.py", "--tracks", 300, "--steps", 5).stdout
    assert output.count("agrees with NumPy") == output.count("pool growth after the first step: 0 B") == 2


def test_the_portable_kalman_tracker_on_the_host():
    assert "agrees with NumPy" in run_python("examples/kalman_on_device.py", "host").stdout


def test_gaussian_process():
    assert "agrees with SciPy" in run_python("examples/gaussian_process.py", "--points", 200).stdout


def test_point_cloud_normals():
    output = run_python("examples/point_cloud_normals.py", "--points", 5000).stdout
    assert "agrees with NumPy" in output and float(re.search(r"error of (\S+)°", output)[1]) < 5


def test_kabsch_alignment():
    output = run_python("examples/kabsch.py", "--frames", 500, "--atoms", 3).stdout
    assert "agrees with NumPy" in output and float(re.search(r"deviation of (\S+)", output)[1]) < 0.01


def test_the_service_queues_what_does_not_fit():
    pytest.importorskip("pandas"), pytest.importorskip("pyarrow"), pytest.importorskip("prometheus_client")
    command = [sys.executable, "examples/service.py", "--limit", "16MiB", "--port", "0"]

    def get(target):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
            connection.request("GET", target)
            response = connection.getresponse()
            return response.status, response.read().decode()

    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as service:
        try:
            port = int(service.stdout.readline().rpartition(":")[2])
            with ThreadPoolExecutor(16) as clients:
                ((status, report),) = set(clients.map(get, ["/report?rows=200000"] * 16))
            assert status == 200 and sorted(json.loads(report)["regions"]) == ["east", "north", "south", "west"]
            assert [get(target)[0] for target in ("/report?rows=0", "/report?rows=x", "/")] == [400, 400, 404]
            assert "more than its whole 16 MiB limit" in get("/report?rows=1000000")[1]
            assert "allocdom_limit_refusals_total 1.0" in get("/metrics")[1]
        finally:
            service.terminate()
