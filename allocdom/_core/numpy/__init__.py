"""Running NumPy's own code inside a domain."""
