"""What a convention says about the settings of some files."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from virtualref.advice.steps import Step


class ConventionAdvice(NamedTuple):
    """The settings that files of one convention need. Such files say what they hold, whatever their names are.

    Attributes
    ----------
    steps
        The settings that prepare the files, with their reasons.
    attribute_dims
        The dimensions that are needed beside the time, each with the path of the attribute that labels it.
    """

    steps: Sequence[Step]
    attribute_dims: Mapping[str, str]
