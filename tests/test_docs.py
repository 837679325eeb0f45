import contextlib
import importlib.util
import inspect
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


def test_docstrings_name_their_parameters():
    shared = set(re.findall(r"`(\w+)`", (ROOT / "docs" / "api.md").read_text().partition("## Environment")[0]))
    missing = {}
    for name, member in public_names():
        if isinstance(member, type) and issubclass(member, BaseException | tuple):
            continue  # Users get these, and never make them.
        with contextlib.suppress(ValueError):  # Some built-in classes have no signature.
            words = {"self", "args", "kwargs", *shared, *re.findall(r"\w+", (member.__doc__ or "").partition(">>>")[0])}
            missing[name] = set(inspect.signature(member).parameters) - words
    assert len(missing) > 100
    assert {name: parameters for name, parameters in missing.items() if parameters} == {}
