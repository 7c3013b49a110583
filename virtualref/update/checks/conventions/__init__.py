"""The checks that only one metadata convention needs.

A convention may keep the meaning of a variable's values outside the variable, where the general checks do not look.
It records such facts among the variable's originals (see `checks/originals.py`), and compares them itself.
"""

from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from virtualref.formats.prepared import PreparedArray
from virtualref.table.settings import Settings
from virtualref.update.checks.conventions import odim
from virtualref.update.differences import Difference, VariablePair


class Convention(Protocol):
    """What the module of a convention provides."""

    def originals_of(self, array: PreparedArray) -> dict[str, Any]:
        """Return the facts to record of an array, as JSON values under keys that only this convention uses."""

    def differences(
        self, pair: VariablePair, originals: Mapping[str, Any], known: Mapping[str, Any], settings: Settings
    ) -> Iterator[Difference]:
        """Yield how a variable's originals contradict the `known` originals from another file."""

    def new_variable_differences(
        self, pair: VariablePair, originals: Mapping[str, Any], settings: Settings
    ) -> Iterator[Difference]:
        """Yield why a variable that no earlier file has cannot be added under the settings."""


CONVENTIONS: tuple[Convention, ...] = (odim,)
