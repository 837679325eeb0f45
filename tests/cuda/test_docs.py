import pytest
from doc_examples import docstrings, manual_examples, run_docstring
from gpu import managed, real_only

DOCSTRINGS = docstrings(with_cuda=True)
EXAMPLES = manual_examples("a GPU")


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[managed] * ("managed" in text)) for n, text in DOCSTRINGS.items()]
)
def test_docstrings(name):
    run_docstring(name, DOCSTRINGS[name])


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_manual(name):
    names = {}
    exec(EXAMPLES[name], names)
    assert names["dom"].stats().total_allocations
    names.clear()


@real_only
@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_the_manual_with_other_libraries(library):
    pytest.importorskip(library)
    for code in manual_examples(f"a GPU and {library}").values():
        names = {}
        exec(code, names)
        assert names["dom"].stats().by_kind["device"]
        names["kept"] = names["pool"] = None
