"""Kernels for large matrices, over SciPy's BLAS and LAPACK."""
