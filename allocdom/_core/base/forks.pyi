from contextlib import AbstractContextManager

forks_held_off: AbstractContextManager[None, None]
