"""What accelerators share. Work is planned once in Python, and compiled code replays the plan at each call."""
