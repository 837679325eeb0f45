"""The kernels, and what feeds them: SIMD variants, BLAS and LAPACK, and the walk over a batch."""
