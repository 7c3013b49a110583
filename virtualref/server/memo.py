"""A result that many requests share."""

import math
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Memo(Generic[T]):
    """A result that is computed on the first call, while other callers wait. A failure is not kept.

    The result stays valid for `seconds`, plus `factor` times as long as it took to compute.
    """

    def __init__(self, compute: Callable[[], T], seconds: float = math.inf, factor: float = 0) -> None:
        self._compute = compute
        self._seconds = seconds
        self._factor = factor
        self._lock = threading.Lock()
        self._until = -math.inf

    @property
    def fresh(self) -> T | None:
        """The result if it is still valid, or None if a call would have to compute it."""
        return self._result if time.monotonic() < self._until else None

    def __call__(self) -> T:
        """Return the result, and compute it first unless it was valid when this call began."""
        asked = time.monotonic()
        with self._lock:
            if asked >= self._until:
                start = time.monotonic()
                self._result: T = self._compute()
                self._until = start + self._seconds + self._factor * (time.monotonic() - start)
            return self._result
