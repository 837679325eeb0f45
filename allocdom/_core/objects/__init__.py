"""`Buffer` and `Domain`: what users call."""
