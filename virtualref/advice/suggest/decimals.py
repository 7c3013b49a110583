"""Distinguishing a number with a fraction or a sign, as in depth_0.5m, from two numbers with a dot between them."""

import re
from collections.abc import Collection

DECIMAL = r"[-+]?[0-9]+(?:[.p][0-9]+)?"
IN_A_NAME = re.compile(
    r"(?:(?<=[_=/])[-+])?"  # a hyphen is a minus only after another separator
    r"(?:(?<![0-9])(?<![0-9][.pi])|(?<=[0-9]{6}\.))"  # it continues no other number, but it may follow a date
    r"[0-9]{1,4}(?:[.p][0-9]{1,4})?"
    r"(?![0-9]|[.p][0-9])"
)
has_point_or_minus = re.compile("[0-9][.p][0-9]|[_=/]-[0-9]").search
_is_year = re.compile("(18[5-9]|19[0-9]|2[0-2][0-9])[0-9]").fullmatch
_is_clock = re.compile(r"([01][0-9]|2[0-3])\.[0-5][05]").fullmatch
_starts_with_a_unit = re.compile("(?i)([kcmun]?m|[hk]?pa|mb|deg|[gm]hz|[kc]|h|hr|x|pct)(?![a-z0-9])").match
_is_round = re.compile("|0+|[0-9]?[05]0?|[0-9][27]5").fullmatch  # the digits of a fraction, if there are any
_QUARTERS = {"00", "25", "50", "75"}


def are_decimals(texts: Collection[str], before: str, after: str, *, is_counted: bool) -> bool:
    """Return whether the texts at one position in some names are each a single number with a fraction or a sign.

    `before` and `after` are the text around that position in one name. `is_counted` says that the letters before it
    mark a count, such as that of members.

    >>> are_decimals({"0.5", "1.5", "10"}, "depth_", ".nc", is_counted=False)
    True
    >>> are_decimals({"01.006", "01.012", "02.006", "02.012"}, "fc_", ".nc", is_counted=False)
    False
    """
    numbers = {text.lstrip("+-").replace("p", ".") for text in texts}
    wholes = {number.partition(".")[0] for number in numbers}
    fractions = {number.partition(".")[2] for number in numbers}
    if fractions == {""}:
        return any(text.startswith("-") for text in texts)
    are_quarters = fractions <= _QUARTERS and fractions != {"00"}
    are_clock_times = all(map(_is_clock, texts)) and not are_quarters
    if are_clock_times or all(map(_is_year, wholes)):
        return False
    if len(fractions) == 1 and any(re.match("0[0-9]", whole) for whole in wholes):  # as in the hour of 06.4km
        return False
    is_a_measure = _starts_with_a_unit(after) and (len(fractions) > 1 or not is_counted)
    if is_a_measure or wholes == {"0"}:
        return True
    if is_counted or before.endswith("."):  # where dots separate the other parts of the name too
        return False
    if all(map(_is_round, fractions)):
        return True
    # Two separate counts would occur in most of their combinations.
    are_independent = len(numbers) > len(wholes) * len(fractions) / 2 and len(numbers) != len(wholes)
    return len(fractions) > 1 and not are_independent
