"""Sphinx's settings for `make docs`."""

import allocdom
from allocdom._core.objects.array_methods import MethodCall

project = "allocdom"
release = allocdom.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
default_role = "code"  # Docstrings put code between single backticks, as Markdown does.
myst_heading_anchors = 3
autodoc_default_options = {"members": True, "imported-members": True, "inherited-members": "BaseException,tuple"}
autodoc_typehints = "none"
napoleon_use_ivar = True
napoleon_use_param = False  # It would take a shape such as (..., n, n) for a list of types.


def skip_borrowed_text(app, what, name, member, skip, options):
    """Leaves out ndarray's methods, which NumPy describes, and fields that have only Python's own docstring."""
    is_borrowed = isinstance(member, MethodCall) or (member.__doc__ or "").startswith("Alias for field")
    return True if is_borrowed else None


def setup(app):
    app.connect("autodoc-skip-member", skip_borrowed_text)
