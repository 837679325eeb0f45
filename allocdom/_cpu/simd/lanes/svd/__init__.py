"""The singular value decomposition across a batch, and what rests on it."""
