"""The futures that host streams return. They load `logging`, so this module waits for its first use."""

from concurrent.futures import Future
from typing import Any

from allocdom._core.ownership.failed_writes import Failure


class WorkFuture(Future[Any]):
    """Asking it for its outcome collects the work's failure, which is otherwise reported on stderr."""

    failure: Failure | None = None

    def result(self, timeout: float | None = None) -> Any:
        try:
            return super().result(timeout)
        finally:
            self._collect()
            del self  # The error's traceback must not keep the future, which keeps the error.

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(timeout)
        self._collect()
        return error

    def _collect(self) -> None:
        if self.failure and self.done():
            self.failure.collect()
