"""Where blocks come from: sources, heaps, pools and places."""
