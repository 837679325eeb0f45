"""Kernels for batches of small matrices, with one matrix in each lane of a vector."""
