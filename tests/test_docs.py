import importlib.util
import re

import pytest
from doc_examples import docstrings, manual_examples, public_names, run_docstring
from support import ROOT, run_python

DOCSTRINGS = docstrings(with_cuda=False)
EXAMPLES = {
    name: code
    for needs in (None, "torch", "distributed", "sklearn", "numba", "Cython")
    if needs is None or importlib.util.find_spec(needs)
    for name, code in manual_examples(needs).items()
}


@pytest.mark.parametrize("name", DOCSTRINGS)
def test_docstrings(name, tmp_path, monkeypatch):
    if name.endswith("write_report"):
        pytest.importorskip("plotly")
    monkeypatch.chdir(tmp_path)
    run_docstring(name, DOCSTRINGS[name])


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_manual(name, tmp_path):
    script = tmp_path / "test_example.py"
    script.write_text(f"import os; os.chdir({str(tmp_path)!r})\n{EXAMPLES[name]}")
    runner = ["-m", "pytest", "-c", "/dev/null", "-p", "no:cacheprovider"] if "def test_" in EXAMPLES[name] else []
    assert "Error" not in run_python(*runner, script).stderr


def test_the_api_page_lists_every_public_name():
    page = (ROOT / "docs" / "api.md").read_text()
    assert [name for name, _ in public_names() if not re.search(rf"`{name.rpartition('.')[2]}[`(]", page)] == []
