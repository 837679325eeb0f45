"""Sphinx's settings for `make docs`."""

import allocdom

project = "allocdom"
release = allocdom.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
default_role = "code"  # Docstrings put code between single backticks, as Markdown does.
myst_heading_anchors = 3
autodoc_default_options = {"members": True, "imported-members": True, "inherited-members": "BaseException,tuple"}
autodoc_typehints = "none"
