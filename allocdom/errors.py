"""The package's errors. Each carries its facts as attributes, and pickles."""

from typing import Any

import numpy as np


class AllocdomError(Exception):
    """The base of every error that allocdom defines.

    Examples
    --------
    >>> issubclass(ad.BusyError, ad.AllocdomError)
    True
    """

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
    """A buffer may not be used in the way that was asked.

    Examples
    --------
    >>> issubclass(ad.MappedError, ad.AccessError)
    True
    """

    operand: str | None = None
    allocation_id: int | None = None
    domain: Any = None


class ForeignDomainError(AccessError):
    """The operand's `owner` is neither the acting `domain` nor one of its ancestors.

    Examples
    --------
    >>> buf @ ad.Domain().ones(2)
    Traceback (most recent call last):
    allocdom.errors.ForeignDomainError: ...
    """

    owner: Any = None


class NotHostAccessibleError(AccessError):
    """The host was asked to touch device memory.

    Examples
    --------
    >>> dom.zeros(1, kind="device")[0]
    Traceback (most recent call last):
    allocdom.errors.NotHostAccessibleError: ...
    """


class BusyError(AccessError):
    """A stream, named by `holder`, has unfinished work on the buffer.

    Examples
    --------
    >>> stream = ad.testing.ManualStream()
    >>> buf.fill(1, stream=stream)
    >>> buf[0, 0]
    Traceback (most recent call last):
    allocdom.errors.BusyError: ...
    >>> stream.synchronize()
    """

    holder: str | None = None


class MappedError(AccessError):
    """A guard, an export or a running operation, named by `holder`, has the buffer mapped.

    Examples
    --------
    >>> with buf.read():
    ...     buf.fill(1)
    Traceback (most recent call last):
    allocdom.errors.MappedError: ...
    """

    holder: str | None = None


class FreedError(AllocdomError, ValueError):
    """The buffer was used after `free()`.

    Examples
    --------
    >>> buf.free()
    >>> buf[0]
    Traceback (most recent call last):
    allocdom.errors.FreedError: ...
    """

    operand: str | None = None
    allocation_id: int | None = None
    domain: Any = None


class OutOfMemoryError(AllocdomError, MemoryError):
    """A limit, or the system, refused memory.

    Attributes
    ----------
    domain : Domain
        The one that refused.
    requested, in_use : int
        In bytes.
    limit : int or None
        None if the system ran out instead.
    kind : str or None
    retryable : bool
        Whether the request could fit once others finish.
    holders : tuple
        Who holds the most, as (domain name, line or None, bytes).

    Examples
    --------
    >>> ad.Domain(limit=10).allocate(11)
    Traceback (most recent call last):
    allocdom.errors.OutOfMemoryError: ...
    """

    holders: tuple[tuple[str, str | None, int], ...] = ()
    retryable: bool = False
    requested: int = 0
    in_use: int = 0
    limit: int | None = None
    kind: str | None = None
    domain: Any = None


class NotPositiveDefiniteError(AllocdomError, np.linalg.LinAlgError):
    """A Cholesky factorization failed. `info` holds LAPACK's code for each matrix of the batch.

    Examples
    --------
    >>> linalg.cholesky(-buf)
    Traceback (most recent call last):
    allocdom.errors.NotPositiveDefiniteError: ...
    """

    info: Any = None


class SingularMatrixError(AllocdomError, np.linalg.LinAlgError):
    """A system has no unique solution. For each matrix of the batch, `info` is 0 or the number of its zero pivot.

    Examples
    --------
    >>> linalg.inv(0 * buf)
    Traceback (most recent call last):
    allocdom.errors.SingularMatrixError: ...
    """

    info: Any = None


class CudaError(AllocdomError, RuntimeError):
    """The CUDA function named `call` returned `code`.

    Examples
    --------
    >>> ad.CudaError("failed", call="cuMemMap", code=1).call
    'cuMemMap'
    """

    call: str | None = None
    code: int | None = None


class CudaUnavailableError(AllocdomError, RuntimeError):
    """CUDA was asked for, and there is no usable driver or GPU.

    Examples
    --------
    >>> dom.zeros(1, kind="device", device=99)
    Traceback (most recent call last):
    allocdom.errors.CudaUnavailableError: ...
    """


class OpenCLError(AllocdomError, RuntimeError):
    """The OpenCL function named `call` returned `code`.

    >>> ad.OpenCLError("failed", call="clBuildProgram", code=-11).code
    -11
    """

    call: str | None = None
    code: int | None = None


class OpenCLUnavailableError(AllocdomError, RuntimeError):
    """OpenCL was asked for, and pyopencl, a driver or a usable device is missing.

    >>> issubclass(ad.OpenCLUnavailableError, RuntimeError)
    True
    """


class CorruptionError(AllocdomError, RuntimeError):
    """A debug domain found memory changed where nothing had the right to change it.

    Examples
    --------
    >>> with ad.Domain(debug=True).zeros(1).read() as x:
    ...     _ = ctypes.memset(x.ctypes.data, 1, 1)
    Traceback (most recent call last):
    allocdom.errors.CorruptionError: ...
    """


class CorruptionWarning(RuntimeWarning):
    """The same, found while a buffer was being dropped. `Domain.check` raises it later.

    Examples
    --------
    >>> with warnings.catch_warnings(action="error", category=ad.CorruptionWarning):
    ...     ad.Domain(debug=True).zeros(1).free()
    """
