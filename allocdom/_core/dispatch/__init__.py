"""The gate that every operation passes, and the queues on which work waits."""
