"""The rules of the setting `label`, which say where a file's labels along a combine dimension come from."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from virtualref.errors import Remedy, UsageError, Wording, option_name, options

# What a user may pass for one dimension: the text of a rule, a function of the file's URL, or None for the default.
Label = str | Callable[[str], Any] | None

_KINDS_WITH_ARGUMENT = ("var", "attr", "since", "name", "regex")
_KINDS_WITHOUT_ARGUMENT = ("index", "function")
# These prefixes stand for a "regex" rule whose match is a plain number, or a count of that unit of time.
_UNITS = ("number", "minutes", "hours", "days")
_YEAR = re.compile("%[Yy]")
_FORMS = (
    '"var:NAME[:FORMAT]", "attr:PATH[:FORMAT]", "since:NAME", "name:PATTERN", "regex:PATTERN", "number:PATTERN", '
    '"minutes:PATTERN", "hours:PATTERN", "days:PATTERN" and "index"'
)


class LabelRule(str):
    """The checked text of one label rule. A function cannot be stored, so its rule is the text "function".

    Attributes
    ----------
    kind
        One of "var", "attr", "since", "name", "regex", "index" and "function".
    argument
        The text after the first colon.
    unit
        What the match of a "regex" rule counts: "number", "minutes", "hours" or "days". Otherwise it is empty.

    Examples
    --------
    >>> rule = LabelRule("attr:run:%Y%m%d")
    >>> rule.kind, rule.argument
    ('attr', 'run:%Y%m%d')
    """

    def __init__(self, text: object) -> None:
        prefix, _, self.argument = self.partition(":")
        self.unit = prefix if prefix in _UNITS else ""
        self.kind = "regex" if self.unit else prefix
        self._check(text)

    @classmethod
    def of(cls, label: Label) -> "LabelRule | None":
        """Return the rule for a label as the user passed it, or None if the user left the default."""
        if label is None:
            return None
        return cls("function" if callable(label) else label)

    @property
    def names(self) -> list[str]:
        """The names of the variable or the attributes that the rule reads.

        The result is wrong for a name that itself has a colon or a plus sign, which only the file can show.
        """
        name = self.argument.partition(":")[0]
        if self.kind == "attr":
            return name.split("+")
        if self.kind in ("var", "since"):
            return [name]
        return []

    def _check(self, given: object) -> None:
        """Raise UsageError unless the rule is well formed. `given` is the value that the user passed."""
        is_complete = self.kind in _KINDS_WITH_ARGUMENT and bool(self.argument)
        if not is_complete and self not in _KINDS_WITHOUT_ARGUMENT:
            remedies = [Remedy(f"Use one of {_FORMS}.")]
            if _YEAR.search(self):
                remedies.insert(0, Remedy("For a date in the file's name, pass ", options(label=f"name:{self}"), "."))
            problem = Wording.either(python="is neither a function nor a label rule", command="is not a label rule")
            raise _invalid_rule(given, problem, *remedies)
        if self.kind == "name" and not _YEAR.search(self.argument):
            remedy = Remedy('For a label that is not a date, use "regex:PATTERN".')
            raise _invalid_rule(given, "has no year, such as %Y", remedy)
        if self.kind != "regex":
            return
        try:
            pattern = re.compile(self.argument)
        except re.error as error:
            raise _invalid_rule(given, f"is not a valid regular expression: {error}") from error
        if pattern.groups != 1:
            raise _invalid_rule(given, "must have exactly one group in parentheses, around the label")


def _invalid_rule(given: object, problem: str, *remedies: Remedy) -> UsageError:
    """Return the error for a value of `label` that is not a valid rule."""
    return UsageError(Wording(options(label=given), " ", problem, "."), facts={"option": "label"}, remedies=remedies)


def labels_by_dim(label: Label | Mapping[str, Label], dims: Sequence[str]) -> dict[str, Label]:
    """Return the value of the setting `label` as a dict by dimension, without the dimensions that it leaves unset.

    Raise UsageError if it names another dimension, or if there are several and it does not say which is meant.
    """
    if label is None:
        return {}
    if not isinstance(label, Mapping):
        if len(dims) > 1:
            raise UsageError(
                Wording("with several dimensions, ", option_name("label"), " must say which is meant."),
                facts={"option": "label"},
                remedies=[Remedy("Name the dimension, as in ", options(label={dims[0]: label}), ".")],
            )
        return {dims[0]: label}
    if unknown := set(label) - set(dims):
        raise UsageError(
            Wording(option_name("label"), f" names {min(unknown)!r}, which is not in ", options(dim=list(dims)), "."),
            facts={"option": "label", "dimension": min(unknown)},
        )
    return {dim: rule for dim, rule in label.items() if rule is not None}
