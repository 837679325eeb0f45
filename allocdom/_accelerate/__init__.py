"""Puts our kernels behind NumPy's and SciPy's own functions."""
