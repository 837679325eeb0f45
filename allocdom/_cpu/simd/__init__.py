"""SIMD kernels. Each module here is compiled once for every instruction set and precision."""
