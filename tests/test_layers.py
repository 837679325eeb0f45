"""Imports run one way, from folder to folder. Plug-ins that are loaded by name, at first use, do not count."""

import graphlib
import pickle
import re
from collections import Counter

import pytest
from doc_examples import public_names
from support import ROOT

PACKAGE = ROOT / "allocdom"
CORE = ["base", "array", "memory", "budgets", "ownership", "dispatch", "numpy", "objects", "debug"]
# A module may import from its own folder, and from the rows above it.
LAYERS = [
    ["errors"],
    *([f"_core.{folder}"] for folder in CORE),
    ["_core", "_cpu"],
    ["linalg"],
    ["ops", "pickling", "_accelerate"],
    ["_gpu", "shared"],
    ["cuda", "opencl"],
    ["interop", "report", "testing", "_devices", "_summary"],
    ["", "pytest_plugin"],
    ["_run"],
    ["__main__"],
]
STATEMENT = re.compile(r"^\s*(?:from\s+([\w.]+)\s+)?c?import\s+(\([^)]*\)|[^#\n]*)", re.MULTILINE)


def module_name(path):
    return ".".join(part for part in path.with_suffix("").relative_to(ROOT).parts if part != "__init__")


SOURCES = [path for path in PACKAGE.rglob("*") if path.suffix in (".py", ".pyx", ".pxd", ".pxi")]
MODULES = set(map(module_name, SOURCES))


def imported_by(text, package):
    """Our modules among those that the source imports or cimports, at any depth of indentation."""
    found = set()
    for origin, listed in STATEMENT.findall(text):
        if dots := len(origin) - len(origin.lstrip(".")):
            origin = f"{package.rsplit('.', dots - 1)[0]}.{origin[dots:]}".rstrip(".")
        for name in (item.split()[0] for item in listed.strip("()").split(",") if item.strip()):
            found.add(next((each for each in (f"{origin}.{name}".lstrip("."), origin) if each in MODULES), None))
    return found - {None}


def import_graph():
    graph = {}
    for path in SOURCES:
        name = module_name(path)
        graph.setdefault(name, set()).update(imported_by(path.read_text(), module_name(path.parent)) - {name})
    return graph


def layer_of(module):
    """The number of its row, and its folder there."""
    parts = module.split(".")[1:]
    names = ".".join(parts[:2]), ".".join(parts[:1])
    return next((row, name) for name in names for row, folders in enumerate(LAYERS) if name in folders)


@pytest.mark.parametrize(
    "statement",
    [
        "import allocdom.linalg",
        "import os, allocdom.linalg as la",
        "cimport allocdom.linalg",
        "from allocdom import linalg",
        "from allocdom cimport (\n    linalg,\n)",
        "def late():\n    from allocdom.linalg import solve",
        "from ...linalg import solve",
        "from ... import linalg",
    ],
)
def test_every_form_of_import_is_seen(statement):
    assert imported_by(statement, "allocdom._core.base") == {"allocdom.linalg"}


def test_no_module_imports_from_a_later_layer():
    graph = import_graph()
    assert "allocdom._core.memory.arena" in graph["allocdom._core.memory.heap"]
    pairs = [(user, used) for user in graph for used in graph[user] if layer_of(used) != layer_of(user)]
    assert [(user, used) for user, used in pairs if layer_of(used)[0] >= layer_of(user)[0]] == []


def test_there_is_no_cycle():
    assert len(list(graphlib.TopologicalSorter(import_graph()).static_order())) == len(MODULES)


def test_a_folder_has_few_modules():
    sizes = Counter(path.parent for path in {path.with_suffix("") for path in SOURCES if path.stem != "__init__"})
    assert {folder: size for folder, size in sizes.items() if size > 16} == {}


def test_public_names_pickle_by_their_public_module():
    members = [member for name, member in public_names() if name.rpartition(".")[0] in MODULES]
    assert len(members) > 50
    assert [member for member in members if "._" in member.__module__] == []
    assert [pickle.loads(pickle.dumps(member)) for member in members] == members
