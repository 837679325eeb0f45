from support import run_python

from allocdom import report

SCRIPT = """
import sys, threading
import numpy as np
import helper
kept = []
thread = threading.Thread(target=lambda: kept.append(np.ones(helper.LENGTH)))
thread.start()
thread.join()
print(__name__, sys.argv[1:])
np.ones(int(sys.argv[1]))
sys.exit(3)
"""


def test_run(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "helper.py").write_text("LENGTH = 1 << 20")
    command = "-m", "allocdom", "run", "--limit", "20 mb", "--trace", tmp_path / "run.trace", tmp_path / "script.py"
    result = run_python(*command, "1", "--limit", check=False)
    assert (result.returncode, result.stdout) == (3, "__main__ ['1', '--limit']\n")
    assert "peak 8" in result.stderr and "limit 19.07 MiB" in result.stderr
    assert report.read_trace(tmp_path / "run.trace").complete
    result = run_python(*command, "2000000", check=False)
    assert result.returncode == 1 and "MemoryError" in result.stderr and "peak 8" in result.stderr


def test_bad_arguments():
    assert "512MiB" in run_python("-m", "allocdom", "run", "--limit", "lots", "x.py", check=False).stderr
    assert "no script" in run_python("-m", "allocdom", "run", "absent.py", check=False).stderr


def test_info():
    output = run_python("-m", "allocdom", "info").stdout
    assert "numpy 2." in output and "cpu 0:" in output and "kinds: host, shared" in output
