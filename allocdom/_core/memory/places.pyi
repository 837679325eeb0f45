KINDS: tuple[str, ...]
HOST_KINDS: tuple[str, ...]
