"""Imports run one way. Modules that load a plug-in by name, at first use, do not count as importing it."""

import graphlib
import re

from support import ROOT

PACKAGE = ROOT / "allocdom"
# A module may import from its own layer and from those before it.
LAYERS = [
    ["errors", "_core.loading"],
    [f"_core.{name}" for name in ("types", "sizes", "stats", "system", "tree", "dtypes", "layout", "indexing")],
    [f"_core.{name}" for name in ("sites", "recorder", "threads", "waiting", "walk", "casts", "damage", "arena")],
    ["_core.source"],
    ["_core.heap", "_core.pool", "_core.places"],
    [f"_core.{name}" for name in ("budget", "allocation", "ranges", "view", "holds", "access")],
    [f"_core.{name}" for name in ("leases", "guards", "copying")],
    [f"_core.{name}" for name in ("addresses", "work", "call", "tasks", "gate", "transfer")],
    ["_core"],
    ["_compute"],
    ["linalg"],
    ["ops", "cuda", "shared", "pickling"],
    ["interop", "report", "testing", "pytest_plugin", "_devices", "_summary"],
    ["__init__", "__main__"],
]


def imports_by_module():
    graph = {}
    for path in PACKAGE.rglob("*"):
        if path.suffix in (".py", ".pyx", ".pxd"):
            name = ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__")
            found = graph.setdefault(name, set())
            for module, names in re.findall(r"from allocdom\.([\w.]+) c?import (\([^)]*\)|.*)", path.read_text()):
                folder = PACKAGE.joinpath(*module.split("."))
                inner = {f"{module}.{each}" for each in re.findall(r"\w+", names) if list(folder.glob(f"{each}.p*"))}
                found |= (inner or {module}) - {name}
    return graph


def layer_of(module):
    return next(
        number for name in (module, module.partition(".")[0]) for number, layer in enumerate(LAYERS) if name in layer
    )


def test_no_module_imports_from_a_layer_above():
    graph = imports_by_module()
    assert "_core.arena" in graph["_core.heap"]
    assert [(user, used) for user in graph for used in graph[user] if layer_of(used) > layer_of(user)] == []


def test_there_is_no_cycle():
    assert len(list(graphlib.TopologicalSorter(imports_by_module()).static_order())) > 50
