"""System calls, threads, waiting, and small tools that know nothing of arrays."""
