"""A setting that `suggest` has found, together with the reason for it."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Step(NamedTuple):
    """Some settings to add, and why.

    Attributes
    ----------
    settings
        Keyword arguments of `combine`, other than `dim` and `label`.
    reason
        A clause that follows "because", without a full stop.
    """

    settings: Mapping[str, Any]
    reason: str
