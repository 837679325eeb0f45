import zipfile

import pytest
from support import ROOT, run_python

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
    assert "1 refused by a limit" in result.stderr and "domain 'script.py' refused 15.26 MiB" in result.stderr


INTROSPECTION = """
import atexit, pickle, sys, threading, time
import __main__

class Result:
    pass

atexit.register(lambda: print("pickled", len(pickle.dumps(Result()))))
threading.Thread(target=lambda: (time.sleep(0.05), print("late thread", Result.__module__))).start()
print(__name__, __file__, __package__, getattr(__spec__, "name", None), type(__loader__).__name__)
print(sys.argv, sys.path[0], vars(__main__) is globals(), flush=True)
raise KeyError("the end")
"""


@pytest.mark.parametrize("program", ["app/__main__.py", "app", "app.zip", "-m app", "-m app.__main__"])
def test_run_is_python(tmp_path, program):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "__main__.py").write_text(INTROSPECTION)
    with zipfile.ZipFile(tmp_path / "app.zip", "w") as archive:
        archive.writestr("__main__.py", INTROSPECTION)
    words = [*(program.split() if program.startswith("-m") else [tmp_path / program]), "-m", "--limit", "x y"]
    environment = {"PYTHONPATH": f"{ROOT}:{tmp_path}", "check": False}
    plain, ours = run_python(*words, **environment), run_python("-m", "allocdom", "run", *words, **environment)
    assert "pickled" in plain.stdout
    assert (ours.returncode, ours.stdout) == (plain.returncode, plain.stdout)
    assert ours.stderr.startswith(plain.stderr)


def test_bad_arguments():
    assert "512MiB" in run_python("-m", "allocdom", "run", "--limit", "lots", "x.py", check=False).stderr
    assert "no script" in run_python("-m", "allocdom", "run", "absent.py", check=False).stderr


def test_info():
    output = run_python("-m", "allocdom", "info").stdout
    assert "numpy 2." in output and "cpu 0:" in output and "kinds: host, shared" in output
