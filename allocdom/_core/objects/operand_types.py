"""Types for the stubs of operations. A result is a Buffer if an operand is one or a domain is given."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from allocdom._core.base.typing import Array

type Operand[Result] = Result | Array | Sequence[Any] | complex | np.generic
type Output[Result] = Result | Array


class Maker[Result](Protocol):
    """A domain. To the type checker, passing one makes the result a Buffer."""

    def allocate(self, nbytes: int, /) -> Result: ...
