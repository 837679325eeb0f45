"""Kernels for one matrix at a time, in register tiles."""
