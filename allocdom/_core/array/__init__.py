"""Dtypes, shapes and strides, and the loop over an array's elements."""
