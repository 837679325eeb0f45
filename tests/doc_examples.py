"""Finds and runs the examples in docstrings and in the manual."""

import contextlib
import ctypes
import doctest
import re
import warnings

import numpy as np
from support import ROOT, S

import allocdom as ad
from allocdom import cuda, interop, linalg, opencl, ops, report, testing

NEEDS_CUDA = re.compile(r'cuda[._(]|"(device|pinned|managed)"')
# These are for the package's own modules, which cannot reach a compiled class's private methods.
INTERNAL = {"abandon", "enqueue", "follow", "refuse_capture", "of_type"}


def public_names():
    """Pairs of a name and its object: what each module exports, and the methods of those classes."""
    for module in (ad, linalg, ops, cuda, opencl, interop, report, testing):
        for name in module.__all__:
            member = getattr(module, name)
            if callable(member):
                yield f"{module.__name__}.{name}", member
            for owner in member.__mro__ if isinstance(member, type) else ():
                for method, function in vars(owner).items() if owner.__module__.startswith("allocdom") else ():
                    if callable(function) and not method.startswith("_") and method not in INTERNAL:
                        yield f"{module.__name__}.{name}.{method}", getattr(member, method)


def docstrings(with_cuda):
    found = {name: member.__doc__ or "" for name, member in public_names() if ".opencl." not in name}
    return {
        name: text for name, text in found.items() if bool(NEEDS_CUDA.search(text.partition(">>>")[2])) == with_cuda
    }


def run_docstring(name, text):
    dom = ad.Domain("docs")
    names = {"dom": dom, "buf": dom.array(S), "ad": ad, "np": np, "linalg": linalg, "ops": ops, "cuda": cuda}
    names.update(opencl=opencl, contextlib=contextlib, ctypes=ctypes, warnings=warnings)
    test = doctest.DocTestParser().get_doctest(text, names, name, None, 0)
    names.clear()
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test)
    assert attempted, f"{name} has no example"
    assert not failed


def manual_examples(needs):
    """The Python blocks of the manual whose first line says `# Needs <needs>`, or that need nothing."""
    blocks = {}
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
        for number, code in enumerate(re.findall(r"(?s)```python\n(.*?)```", page.read_text()), 1):
            need = re.match(r"# Needs (.*)\.", code)
            if (need[1] if need else None) == needs:
                blocks[f"{page.name} {number}"] = code
    return blocks
