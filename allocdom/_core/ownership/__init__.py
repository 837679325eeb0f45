"""Who owns an allocation, how long it lives, and who may touch it now."""
