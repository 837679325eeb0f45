"""The package's errors. Each carries its facts as attributes, and pickles."""

from typing import Any

import numpy as np


class AllocdomError(Exception):
    """The base of every error that allocdom defines."""

    def __init__(self, message: str = "", **facts: Any) -> None:
        super().__init__(message)
        self.__dict__.update(facts)

    def __copy__(self) -> "AllocdomError":
        return type(self)(*self.args, **self.__dict__)

    def __reduce__(self) -> tuple[Any, ...]:
        # A domain means nothing in another process, so its name travels instead.
        facts = dict(self.__dict__)
        for key in ("domain", "owner"):
            if key in facts:
                facts[key] = getattr(facts[key], "name", facts[key])
        return type(self), self.args, facts


class AccessError(AllocdomError, BufferError):
    """A buffer may not be used in the way that was asked."""

    operand: str | None = None
    allocation_id: int | None = None
    domain: Any = None


class ForeignDomainError(AccessError):
    """The operand's `owner` is neither the acting `domain` nor one of its ancestors."""

    owner: Any = None


class NotHostAccessibleError(AccessError):
    """The host was asked to touch device memory."""


class BusyError(AccessError):
    """A stream, named by `holder`, has unfinished work on the buffer."""

    holder: str | None = None


class MappedError(AccessError):
    """A guard, an export or a running operation, named by `holder`, has the buffer mapped."""

    holder: str | None = None


class FreedError(AllocdomError, ValueError):
    """The buffer was used after `free()`."""

    operand: str | None = None
    allocation_id: int | None = None
    domain: Any = None


class OutOfMemoryError(AllocdomError, MemoryError):
    """`domain` refused `requested` bytes. `limit` is None if the system ran out instead.

    `holders` lists who holds the most, as (domain name, line or None, bytes).
    """

    holders: tuple[tuple[str, str | None, int], ...] = ()
    requested: int = 0
    in_use: int = 0
    limit: int | None = None
    kind: str | None = None
    domain: Any = None


class NotPositiveDefiniteError(AllocdomError, np.linalg.LinAlgError):
    """A Cholesky factorization failed. `info` holds LAPACK's code for each matrix of the batch."""

    info: Any = None


class SingularMatrixError(AllocdomError, np.linalg.LinAlgError):
    """A system has no unique solution. For each matrix of the batch, `info` is 0 or the number of its zero pivot."""

    info: Any = None


class CudaError(AllocdomError, RuntimeError):
    """The CUDA function named `call` returned `code`."""

    call: str | None = None
    code: int | None = None


class CudaUnavailableError(AllocdomError, RuntimeError):
    """CUDA was asked for, and there is no usable driver or GPU."""


class CorruptionError(AllocdomError, RuntimeError):
    """A debug domain found memory changed where nothing had the right to change it."""


class CorruptionWarning(RuntimeWarning):
    """The same, found while a buffer was being dropped. `Domain.check` raises it later."""
