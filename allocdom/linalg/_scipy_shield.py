"""The unusual calls of SciPy's routines: odd operands on the way in, empty batches, and errors on the way out."""

import inspect
import re
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from allocdom._core.base.typing import Array
from allocdom._core.numpy.result_shapes import Planned, UnknownShape, match_cores, shaped
from allocdom.errors import NotPositiveDefiniteError, SingularMatrixError
from allocdom.linalg._scipy_table import Problem, Routine, lapack_dtype

type Arguments = dict[str, Any]

_MINOR = re.compile(r"(\d+)-?th leading minor|minor of order (\d+)")


def is_fit(array: Array) -> bool:
    """SciPy's compiled code takes any bytes for native numbers, and divides strides by the size of an element."""
    return array.dtype.isnative and array.flags.aligned and not any(stride % array.itemsize for stride in array.strides)


def _fit(value: Any, protects: bool) -> Any:
    """The value, or a copy if SciPy would misread it or, where `protects` says so, might write to it."""
    if type(value) in (tuple, list):
        return type(value)([_fit(item, protects) for item in value])
    if not isinstance(value, np.ndarray) or not value.itemsize:
        return value
    if is_fit(value) and (value.flags.writeable or not protects):
        return value
    return value.astype(value.dtype.newbyteorder("="))


def _empty(planned: Any) -> Any:
    if isinstance(planned, Planned):
        return np.zeros(planned.shape, planned.dtype)
    return planned and tuple.__new__(type(planned), map(_empty, planned))


class Shield:
    def __init__(self, name: str, function: Callable[..., Any], routine: Routine) -> None:
        self._name, self._function, self._routine = name, function, routine
        self._signature = inspect.signature(function)

    def call(self, args: tuple[Any, ...], kwargs: Arguments, overwrites: bool) -> Any:
        bound = self._bind(args, kwargs)
        arguments = self._map_operands(bound.arguments, self._as_array)
        problem = self._problem(arguments)
        if overwrites and problem and problem.batch:
            # SciPy would overwrite an operand that the whole batch shares, and errors are traced by a second run.
            arguments |= {name: False for name in arguments if name.startswith("overwrite_") and name != "overwrite_c"}
        arguments = {name: _fit(value, overwrites) for name, value in arguments.items()}
        if repair := self._routine.repair:
            all_cores = self._routine.repairs_all
            arguments = self._map_operands(arguments, lambda x, core: repair(x) if all_cores or core == "nn" else x)
        if problem and 0 in problem.batch and self._routine.results and self._name != "norm":
            try:
                return _empty(self._routine.results(problem))
            except UnknownShape:
                pass
        if self._name == "lu_solve":
            _check_pivots(arguments["lu_and_piv"][1])
        try:
            return self._run(arguments, kwargs)
        except np.linalg.LinAlgError as error:
            self._raise_ours(error, arguments, kwargs)
            raise

    def plan(self, /, *args: Any, **kwargs: Any) -> Any:
        """The results of a call that is to wait on a stream."""
        arguments = self._map_operands(self._bind(args, kwargs).arguments, lambda value, core: shaped(value), True)
        operands = [operand for operand, _ in self._operands(arguments)]
        # SciPy's routines disagree on what becomes of the smallest and largest dtypes.
        are_usual = all(each.dtype.char in "iIlLqQfdFD" for each in operands) or self._name in ("lu", "norm", "det")
        if not (self._routine.results and self._routine.predictable and are_usual):
            raise UnknownShape
        return self._routine.results(self._match(arguments))

    def explain(self, error: Exception, args: tuple[Any, ...], kwargs: Arguments) -> None:
        """Raises the error of ours that stands for SciPy's, if there is one."""
        self._raise_ours(error, self._bind(args, kwargs).arguments, kwargs)

    def _bind(self, args: tuple[Any, ...], kwargs: Arguments) -> inspect.BoundArguments:
        try:
            return self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self._name}(): {error}") from None

    def _run(self, arguments: Arguments, keywords: Arguments) -> Any:
        """What came by keyword goes on by keyword: to some routines, that makes a difference."""
        by_position = {name: value for name, value in arguments.items() if name not in keywords}
        args = inspect.BoundArguments(self._signature, by_position).args
        return self._function(*args, **{name: arguments.get(name, value) for name, value in keywords.items()})

    @staticmethod
    def _as_array(value: Any, core: str) -> Any:
        """What is no array of numbers, such as a sparse matrix, is left for SciPy to refuse."""
        try:
            array = np.asanyarray(value)
        except ValueError:
            return value
        return value if array.dtype.hasobject else array

    def _map_operands(
        self, arguments: Arguments, change: Callable[[Any, str], Any], all_types: bool = False
    ) -> Arguments:
        all_types = all_types or change is self._as_array

        def changed(value: Any, core: str) -> Any:
            return change(value, core) if value is not None and (all_types or isinstance(value, np.ndarray)) else value

        mapped = dict(arguments)
        for name, cores in self._routine.operands.items():
            first, comma, second = cores.partition(",")
            value = arguments.get(name)
            if comma and isinstance(value, (tuple, list) if "_and_" in name else tuple) and len(value) == 2:
                mapped[name] = (changed(value[0], first), changed(value[1], second) if second else value[1])
            elif name in arguments and not (name == "X" and isinstance(value, tuple | list) and "p" not in arguments):
                mapped[name] = changed(value, first)
        return mapped

    def _operands(self, arguments: Arguments) -> list[tuple[Any, str]]:
        found: list[tuple[Any, str]] = []
        self._map_operands(arguments, lambda value, core: found.append((value, core)), True)
        return found

    def _match(self, arguments: Arguments) -> Problem:
        operands = self._operands(arguments)
        cores = [[axis.replace("r", "r?") for axis in core] for _, core in operands]
        batch, lengths = match_cores(cores, [operand.shape for operand, _ in operands])
        # The second array of lu_solve's pair holds pivots, which take no part in the arithmetic.
        numbers = [operand for at, (operand, _) in enumerate(operands) if (self._name, at) != ("lu_solve", 1)]
        dtype = np.result_type(*(lapack_dtype(operand.dtype) for operand in numbers))
        defaults = {name: parameter.default for name, parameter in self._signature.parameters.items()}
        return Problem(SimpleNamespace(**defaults | arguments), batch, lengths, dtype)

    def _problem(self, arguments: Arguments) -> Problem | None:
        """None if the operands do not fit the table. SciPy then judges them."""
        operands = self._operands(arguments)
        if not operands or not all(isinstance(operand, np.ndarray) for operand, _ in operands):
            return None
        try:
            return self._match(arguments)
        except ValueError:
            return None

    def _each_alone(self, arguments: Arguments, batch: tuple[int, ...]) -> Iterator[tuple[tuple[int, ...], Arguments]]:
        for index in np.ndindex(batch):

            def member(array: Array, core: str, index: tuple[int, ...] = index) -> Array:
                return np.broadcast_to(array, batch + array.shape[-len(core) :])[index].copy()  # type: ignore[no-any-return]

            yield index, self._map_operands(arguments, member)

    def _raise_ours(self, error: Exception, arguments: Arguments, keywords: Arguments) -> None:
        kind, code = _diagnose(error)
        if kind is None:
            return
        problem = self._problem(arguments)
        info = np.zeros(problem.batch if problem else (), np.int32)
        message = f"{self._name}: {error}"
        if info.ndim == 0:
            raise kind(message, info=np.full_like(info, code)) from None
        for index, alone in self._each_alone(arguments, info.shape):
            try:
                self._run(alone, keywords)
            except np.linalg.LinAlgError as failure:
                info[index] = _diagnose(failure)[1]
        failed = np.argwhere(info).tolist()
        if failed:
            first = failed[0][0] if info.ndim == 1 else tuple(failed[0])
            message += f" ({len(failed)} of the batch failed, first matrix {first})"
        raise kind(message, info=info) from None


def _check_pivots(pivots: Any) -> None:
    """LAPACK would follow them wherever they point."""
    if isinstance(pivots, np.ndarray) and pivots.size and not 0 <= pivots.min() <= pivots.max() < pivots.shape[-1]:
        raise ValueError(f"lu_solve: the pivots must lie in [0, {pivots.shape[-1] - 1}], as those of lu_factor do")


def _diagnose(error: Exception) -> tuple[type[SingularMatrixError | NotPositiveDefiniteError] | None, int]:
    """Our type for SciPy's error, and LAPACK's code if SciPy tells it. If not, the code is 1."""
    message = str(error).lower()
    if minor := _MINOR.search(message):
        return NotPositiveDefiniteError, int(minor[1] or minor[2])
    return SingularMatrixError if "singular" in message else NotPositiveDefiniteError if "potrf" in message else None, 1
