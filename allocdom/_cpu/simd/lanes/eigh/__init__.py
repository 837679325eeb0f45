"""Hermitian eigenproblems across a batch."""
