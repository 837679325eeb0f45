"""Activations, softmax and normalizations."""
