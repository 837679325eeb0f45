"""Limits and counters, and what happens when a limit is reached."""
